"""Things that go wrong with a pool."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from support.waiting import wait_until

if TYPE_CHECKING:
    from support.hosts.pool import Pool
    from support.jobs.job import Job


class SmallDisk:
    """A small file system; `job_dir` is where jobs on it run."""

    def __init__(self, mount_point: Path, job_dir: Path) -> None:
        self.job_dir = job_dir
        self._filler = mount_point / "filler"

    def fill(self, leave: int = 0) -> None:
        """Take all the free space but `leave` bytes."""
        with open(self._filler, "ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            if leave:
                filler.truncate(max(0, os.fstat(filler.fileno()).st_size - leave))

    def free(self) -> None:
        self._filler.unlink(missing_ok=True)

    @contextlib.contextmanager
    def full(self, leave: int = 0) -> Iterator[None]:
        self.fill(leave)
        try:
            yield
        finally:
            self.free()


class Faults:
    """The part of `Pool` that does harm. `Pool.reset` undoes what a test has left."""

    @contextlib.contextmanager
    def cable_pulled(self: Pool, host: str) -> Iterator[None]:
        self.switch.set_cable(host, plugged=False)
        try:
            yield
        finally:
            self.switch.set_cable(host, plugged=True)

    @contextlib.contextmanager
    def firewall(self: Pool, host: str, *rules: str) -> Iterator[None]:
        """Filter what a host receives with nftables rules, such as `tcp dport != 9618 drop`."""
        chain = ["type filter hook input priority 0", "iif lo accept", *rules]
        table = "table inet harness {\nchain input {\n" + "\n".join(chain) + "\n}\n}\n"
        self.on(host, "nft", "-f", "-", input=table)
        try:
            yield
        finally:
            self.on(host, "nft", "delete table inet harness")

    def reset_connections(self: Pool, host: str | None = None, peer: str = "ap") -> None:
        """Reset every TCP connection between `peer` and one execute host, or all of them.

        It is one call, or it could also hit those by which HTCondor cleans up after the first.
        """
        names = [host] if host else self.execute_hosts
        wanted = " or ".join(f"dst {self.hosts[name].address}" for name in names)
        self.on(peer, "ss", "--kill", "--tcp", "--numeric", wanted)

    def small_disk(self: Pool, megabytes: int = 16) -> SmallDisk:
        mount_point = self.workdir()
        self.on("ap", "mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", mount_point)
        self.undo.callback(self.on, "ap", "umount", "--lazy", mount_point)
        self.as_user("mkdir", mount_point / "job")
        return SmallDisk(self.path("ap", mount_point), self.path("ap", mount_point / "job"))

    def small_scratch(self: Pool, host: str, megabytes: int) -> SmallDisk:
        """Put the sandboxes of a host's next jobs on a small file system."""
        execute, options = f"/scratch/{host}", f"size={megabytes}m,mode=755"
        self.on(host, "mount", "-t", "tmpfs", "-o", options, "tmpfs", execute)
        self.undo.callback(self.on, host, "umount", "--lazy", execute)
        self.on(host, "chown", "condor:", execute)
        return SmallDisk(self.path(host, execute), self.path(host, execute))

    @contextlib.contextmanager
    def read_only(self: Pool, folder: Path) -> Iterator[None]:
        """Make a folder on the access point a read-only file system."""
        self.on("ap", "mount", "--bind", "-o", "ro", folder, folder)
        try:
            yield
        finally:
            self.on("ap", "umount", "--lazy", folder)

    def kill(self: Pool, host: str, pid: int, sig: int = signal.SIGKILL) -> None:
        self.on(host, "kill", f"-{int(sig)}", "--", pid)

    def evict(self: Pool, job: Job, node: int) -> None:
        """Have the node's host evict it, as when its owner wants the slot back."""
        if job.slot_of(node).startswith("slot1@"):
            self.on("ap", "condor_vacate", "-name", job.slot_of(node))
        else:  # condor_vacate finds no other slot; this is what it would have the startd do
            self.kill(job.host_of(node), job.starter_pid(node), signal.SIGTERM)

    @contextlib.contextmanager
    def frozen(self: Pool, host: str, pid: int) -> Iterator[None]:
        self.kill(host, pid, signal.SIGSTOP)
        status = self.path(host, f"/proc/{pid}/status")
        try:
            wait_until(lambda: "(stopped)" in status.read_text(), what=f"process {pid} to stop")
            yield
        finally:
            self.on(host, "kill", "-CONT", pid, check=False)

    def await_signal(self: Pool, host: str, pid: int) -> None:
        """Wait until a frozen process has been sent a signal."""
        status = self.path(host, f"/proc/{pid}/status")
        wait_until(lambda: not re.search(r"ShdPnd:\s+0+\n", status.read_text()), what="a signal")

    def evict_ahead_of(self: Pool, job: Job, node: int, other: int) -> None:
        """Evict a node, and keep it from being the last to leave, which would restart the job."""
        starter = self.path(job.host_of(node), f"/proc/{job.starter_pid(node)}")
        with self.frozen(job.host_of(other), job.starter_pid(other)):
            self.evict(job, node)
            wait_until(lambda: not starter.exists(), what=f"node {node} to leave")

    def kill_shadows(self: Pool) -> None:
        for process in self.processes("ap"):
            if process.name == "condor_shadow":
                self.on("ap", "kill", "-KILL", process.pid, check=False)

    def crash_schedd(self: Pool) -> None:
        """Kill the schedd and its shadows; the master starts a new schedd within seconds."""
        self.damaged = True
        victims = ("condor_schedd", "condor_shadow")
        pids = [process.pid for process in self.processes("ap") if process.name in victims]
        self.on("ap", "kill", "-KILL", *pids, check=False)
