"""The node's own temporary folders, on its disk and in shared memory."""

from __future__ import annotations

import os
from contextlib import suppress

from condor_mpi.process import memory

NAME = f".condor-mpi-tmp.{os.urandom(6).hex()}"  # a watchdog and its supervisor share it


def remove_folder(path: str) -> None:
    """`shutil.rmtree` without its imports, which every node would pay for."""
    with suppress(OSError), os.scandir(path) as items:
        for item in items:
            with suppress(OSError):
                (remove_folder if item.is_dir(follow_symlinks=False) else os.unlink)(item.path)
        os.rmdir(path)


class Scratch:
    def __init__(self, parent: str) -> None:
        self.path = f"{parent}/{NAME}"
        self.older_segments = memory.shared_segments()  # in /dev/shm, which are not this job's

    def subfolder(self, name: str) -> str:
        os.makedirs(self.path, 0o700, exist_ok=True)
        os.makedirs(path := f"{self.path}/{name}", exist_ok=True)
        return path

    def shared_memory(self) -> str:
        with suppress(OSError):
            os.makedirs(path := f"{memory.SHARED}/{NAME}", 0o700, exist_ok=True)
            return path
        return self.subfolder("shm")

    def hints_folders(self) -> tuple[str, str]:
        """One that a program misses when it copies its directory, and one that containers see."""
        os.makedirs(path := f"{self.shared_memory()}/mpi-io", exist_ok=True)
        return path, self.subfolder("mpi-io")

    def remove(self) -> None:
        remove_folder(f"{memory.SHARED}/{NAME}")
        try:
            memory.remove_abandoned_segments(self.older_segments)
        finally:
            remove_folder(self.path)
