"""What every part of one node needs, and the node's own temporary folders."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Callable

from condor_mpi.batch.site import Site
from condor_mpi.model.files.paths import RECORDS, RecordPaths
from condor_mpi.model.installation import Installation
from condor_mpi.model.options import RunOptions
from condor_mpi.node.files.sharing import SharingFolder
from condor_mpi.node.loop import Loop
from condor_mpi.node.net import interfaces
from condor_mpi.process import memory
from condor_mpi.process.children import Reaped

_NAME = f".condor-mpi-tmp.{os.urandom(6).hex()}"  # a watchdog and its supervisor share it


def remove_folder(path: str) -> None:
    """`shutil.rmtree` without its imports, which every node would pay for."""
    with suppress(OSError), os.scandir(path) as items:
        for item in items:
            with suppress(OSError):
                (remove_folder if item.is_dir(follow_symlinks=False) else os.unlink)(item.path)
        os.rmdir(path)


class Context:
    def __init__(self, site: Site, environment: Mapping[str, str], loop: Loop) -> None:
        self.site, self.loop = site, loop
        self.environment = dict(environment)  # the job's, and after setup what that made of it
        self.chosen_variables = set(site.chosen_variables)
        self.options = RunOptions()
        self.setups: Sequence[tuple[str, str]] = ()  # scripts that the wrapper carries
        self.paths = RecordPaths(site.job)
        self.attempt = 0
        self.paused = False
        self.use_network(interfaces.Address("lo", "127.0.0.1"))
        self.mpirun = ""
        self.mpi: Installation | None = None
        self.on_end: dict[int, Callable[[Reaped], object]] = {}  # by pid
        self.script_environment: Mapping[str, str] = {}  # what a --script program started with
        self.launch_inputs: dict[int, int] = {}  # stdin of the launches that a script has started
        self.last_warned: dict[int, float] = {}  # when the ranks last got each warning signal
        self.private = f"{site.scratch}/{_NAME}"
        self._shared_memory = f"{memory.SHARED}/{_NAME}"
        self._older_segments = memory.shared_segments()
        ignored = {
            *site.ignored,
            _NAME,
            *((RECORDS, *site.rules.reserved) if site.in_place else ()),
        }
        self.folder = SharingFolder(site.workdir, site.node, ignored, disposable=not site.in_place)

    def subfolder(self, name: str) -> str:
        os.makedirs(self.private, 0o700, exist_ok=True)
        os.makedirs(path := f"{self.private}/{name}", exist_ok=True)
        return path

    def stdin_for(self, launch: int) -> int:
        """The job's input starts from the top for a program that is started again."""
        if launch in self.launch_inputs:
            return self.launch_inputs[launch]
        if launch > 1:
            with suppress(OSError):
                os.lseek(0, 0, os.SEEK_SET)
        return 0

    def shared_memory(self) -> str:
        try:
            os.makedirs(self._shared_memory, 0o700, exist_ok=True)
        except OSError:
            return self.subfolder("shm")
        return self._shared_memory

    def use_network(self, address: interfaces.Address) -> None:
        self.network, self._link_changes = address, interfaces.link_changes(address.interface)

    def hint(self) -> str:
        """Trouble on this node that a program or an MPI may have failed of, and seldom names."""
        host, interface = self.site.host, self.network.interface
        site = self.site
        for folder, advice in (site.scratch, site.more_scratch), (site.workdir, "make room there"):
            with suppress(OSError):
                disk = os.statvfs(folder)
                if disk.f_blocks and disk.f_bavail * disk.f_frsize < 1 << 20:
                    return f"Less than 1 MiB was free in {folder} on {host}.\nNext: {advice}."
        if interfaces.link_changes(interface) != self._link_changes:
            return f"The network link {interface} of {host} went down during the job."
        return ""

    def clean_up(self) -> None:
        clean_up(self.site, self._older_segments)


def clean_up(site: Site, older_segments: set[str]) -> None:
    remove_folder(f"{memory.SHARED}/{_NAME}")
    try:
        memory.remove_abandoned_segments(older_segments)
    finally:
        remove_folder(f"{site.scratch}/{_NAME}")
