"""Start many ranks for the price of one fork.

A fork of the supervisor costs as much as everything else that it does for a rank. `posix_spawn`
costs a tenth of that, but it cannot set a directory or limits, and it blocks until the `exec`. So
we fork one *helper*, which sets itself up as a rank would and spawns each rank. When the helper
exits, the ranks become our children, since we adopt orphans.

A forked rank asks Linux to kill it when we die. A spawned one cannot, so it has a *lifeline*. That
is a pipe of which we hold both ends. When one end is closed, the other sends SIGKILL to the rank.
"""

from __future__ import annotations

import fcntl
import os
import struct
from collections.abc import Sequence
from contextlib import suppress

from condor_mpi.lean import signal
from condor_mpi.process import children, procfs
from condor_mpi.process.children import Child

_PID = struct.Struct("i")
_MOST = 4096 // _PID.size  # so many pids fit into the smallest pipe


def alike(wanted: Sequence[Child]) -> list[list[Child]]:
    """Sort the children into lists that one helper can start. The others are left out."""
    if procfs.read("sys/kernel/yama/ptrace_scope").strip() == b"1":
        return []  # only a forked rank can allow debuggers to attach
    found: dict[object, list[Child]] = {}
    for child in wanted:
        command, limits = child.command, child.command.limits
        if not (command.stdin or 0 in child.descriptors):
            shared = command.cwd, limits.umask, *map(tuple, limits.resources), *child.descriptors
            found.setdefault((*shared, bool(command.cpus)), []).append(child)
    return [some[:_MOST] for some in found.values() if len(some) > 1]


class Helper:
    """Starts the children in their order, and exits at the first that it cannot start.

    `reports` becomes readable when it has started some.
    """

    def __init__(self, wanted: Sequence[Child]) -> None:
        self._lifelines: list[tuple[int, int]] = []
        self.reports, report = os.pipe()
        try:
            self._lifelines.extend(os.pipe() for _ in wanted)
            self.pid = os.fork()
        except OSError:
            children.close_all([report])
            self.close()
            raise
        if self.pid == 0:
            try:
                _spawn_all(wanted, self._lifelines, report)
            finally:
                os._exit(0)
        os.close(report)
        os.set_blocking(self.reports, False)

    def take_started(self) -> list[tuple[int, tuple[int, int]]]:
        """The pid and the lifeline of each child that has started since the last call."""
        with suppress(BlockingIOError):
            pids = _PID.iter_unpack(os.read(self.reports, _MOST * _PID.size))
            return [(pid, self._lifelines.pop(0)) for (pid,) in pids]
        return []

    def close(self) -> None:
        children.close_all([self.reports, *(end for pipe in self._lifelines for end in pipe)])


def _spawn_all(wanted: Sequence[Child], lifelines: Sequence[tuple[int, int]], report: int) -> None:
    first = wanted[0]
    # One of our descriptors may have a number that the children are to get.
    spare = max(first.descriptors) + 1
    needed = {report}.union(*lifelines, *(child.descriptors.values() for child in wanted))
    moved = {fd: fd for fd in needed}
    for fd in needed.intersection(first.descriptors):
        moved[fd] = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, spare)
    children.set_up(Child(first.command, {}, first.tag))
    for (command, descriptors, tag), lifeline in zip(wanted, lifelines):
        for to, fd in descriptors.items():
            os.dup2(moved[fd], to)
        if command.cpus:
            os.sched_setaffinity(0, command.cpus)
        children.set_tag(0, tag)
        try:
            pid = os.posix_spawn(command.path, list(command.argv), command.environment, setsid=True)
        finally:
            children.set_tag(0, 0)  # or our own CPU time would count as that rank's
        os.write(moved[report], _PID.pack(pid))
        for end in lifeline:
            fcntl.fcntl(moved[end], fcntl.F_SETOWN, pid)
            fcntl.fcntl(moved[end], fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(moved[end], fcntl.F_SETFL, os.O_ASYNC)
