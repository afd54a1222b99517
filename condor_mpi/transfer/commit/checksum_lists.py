"""The checksums of the files that jobs have merged in a directory, one on a line.

A later job learns from it which of its inputs several nodes may write again. Each merge also has
its `merge_digest` here, which tells that an input holds a checkpoint's parts already. Any job can
do without the list, so trouble with it is no error.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.paths import RECORDS
from condor_mpi.transfer import whole_files

_PATH = f"{RECORDS}/merged"
_LATEST = 1 << 19  # bytes that are read, which list about 4,000 files


def add(job_dir: FileSystem, checksums: Sequence[str]) -> None:
    with suppress(OSError):
        if checksums:
            whole_files.append_line(job_dir, _PATH, "\n".join(checksums).encode())


def latest(job_dir: FileSystem) -> set[str]:
    with suppress(OSError):
        if found := whole_files.stat_or_none(job_dir, _PATH):
            with whole_files.closing(job_dir.open(_PATH, "r")) as file:
                file.seek(max(0, found.size - _LATEST))
                return set(file.read(_LATEST).decode("latin-1").split())
    return set()
