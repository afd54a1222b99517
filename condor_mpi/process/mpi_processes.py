"""Tell whether a running process is an MPI program. Every call here blocks."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from condor_mpi.process import procfs
from condor_mpi.process.mpi_programs import calls_mpi_init

_MPI_LIBRARY = re.compile(rb"/libmpi(ch)?\.so")
_CODE = re.compile(rb"(?m)^\S+ r-xp \S+ (\S+ \d+) +(/.*)")  # captures device and inode, and path
_PART_OF_AN_MPI = re.compile(rb"/(lib(p?mpi|open-|mca|pmix)|mca_)[^/]*$")


def executable_of(pid: int) -> str:
    """A text that identifies the process's executable. Empty if it is unknown.

    The path would not do, because in containers one path may stand for several files.
    """
    with suppress(OSError):
        found = os.stat(f"/proc/{pid}/exe")
        return f"{found.st_dev} {found.st_ino} {found.st_mtime_ns}"
    return ""


class MpiProcesses:
    """Looks for MPI in processes, reading each file once. `executable` is from `executable_of`."""

    def __init__(self) -> None:
        self._calls_init: dict[str, bool] = {}

    def has_mpi(self, pid: int, executable: str) -> bool:
        maps = procfs.read(f"{pid}/maps")
        return bool(_MPI_LIBRARY.search(maps)) or self._is_program(pid, executable)

    def starts_mpi(self, pid: int, executable: str, any_library: bool) -> bool:
        """Whether the process has code that calls MPI_Init.

        Serial tools often share a library with a parallel program. So of the libraries, only
        mpi4py counts, unless `any_library`.
        """
        if self._is_program(pid, executable):
            return True
        maps = procfs.read(f"{pid}/maps")
        for file, path in _CODE.findall(maps) if _MPI_LIBRARY.search(maps) else ():
            if b"/mpi4py/MPI." in path:
                return True
            if any_library and not _PART_OF_AN_MPI.search(path):
                whole = f"/proc/{pid}/root{os.fsdecode(path)}"
                if self._read(os.fsdecode(file), whole, pid, executable, only_start=True):
                    return True
        return False

    def _is_program(self, pid: int, executable: str) -> bool:
        return self._read(executable, f"/proc/{pid}/exe", pid, executable)

    def _read(
        self, file: str, path: str, pid: int, executable: str, only_start: bool = False
    ) -> bool:
        if file not in self._calls_init:
            answer = calls_mpi_init(path, only_start)
            if executable_of(pid) != executable:  # then the path led elsewhere, or nowhere
                return False
            self._calls_init[file] = answer
        return self._calls_init[file]
