"""The node's own temporary folders, on its disk and in shared memory."""

from __future__ import annotations

import os
from contextlib import suppress

from condor_mpi.process import shared_memory

NAME = f".condor-mpi-tmp.{os.urandom(6).hex()}"  # the same in a watchdog and its supervisor


def remove_folder(path: str) -> None:
    """Remove a tree, ignoring errors. Importing `shutil.rmtree` would slow every node's start."""
    with suppress(OSError), os.scandir(path) as items:
        for item in items:
            with suppress(OSError):
                (remove_folder if item.is_dir(follow_symlinks=False) else os.unlink)(item.path)
        os.rmdir(path)


class Scratch:
    def __init__(self, parent: str) -> None:
        self.path = f"{parent}/{NAME}"
        self.older_segments = shared_memory.shared_segments()  # in /dev/shm before this job began

    def subfolder(self, name: str) -> str:
        os.makedirs(self.path, 0o700, exist_ok=True)
        os.makedirs(path := f"{self.path}/{name}", exist_ok=True)
        return path

    def shared_memory(self) -> str:
        with suppress(OSError):
            os.makedirs(path := f"{shared_memory.SHARED}/{NAME}", 0o700, exist_ok=True)
            return path
        return self.subfolder("shm")

    def hints_folders(self) -> tuple[str, str]:
        """Return two folders for the file of MPI-IO's settings, its *hints*.

        The first is in shared memory, so a program that copies its directory does not read the
        file. The second is on the disk, where a rank in a container can see it.
        """
        os.makedirs(path := f"{self.shared_memory()}/mpi-io", exist_ok=True)
        return path, self.subfolder("mpi-io")

    def remove(self) -> None:
        remove_folder(f"{shared_memory.SHARED}/{NAME}")
        try:
            shared_memory.remove_abandoned_segments(self.older_segments)
        finally:
            remove_folder(self.path)
