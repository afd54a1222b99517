"""Two lists of checksums that tell later jobs in a directory where their inputs came from.

A list has one item on each line. Each account appends to files of its own, so colleagues who
share a directory never lock each other out. A job reads everyone's.
"""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.paths import RECORDS, RecordPaths
from condor_mpi.transfer import whole_files

# The files that jobs have merged. Several nodes may write such a file again.
MERGED = "merged"
# Each change that a job, and not the user, made to an input. It also lists each `merge_digest`.
WRITTEN = "written"
_LATEST = 1 << 19  # bytes, which list about 8,000 files


def add(job_dir: FileSystem, paths: RecordPaths, name: str, checksums: Sequence[str]) -> None:
    """Append checksums to this account's list `name`.

    An error must hold up the commit. Otherwise a program's write would later pass for a user's
    edit. But a job that could make no run record, as in a colleague's directory, has no list.
    """
    record = None
    with suppress(PermissionError):
        record = whole_files.stat_or_none(job_dir, paths.folder) if checksums else None
    if record:
        with whole_files.closing(job_dir.open(f"{RECORDS}/{name}.{record.owner}", "wca")) as file:
            file.write("\n".join(("", *checksums)).encode())


def _lists(job_dir: FileSystem, name: str, directory: str = "") -> Iterator[str]:
    records = posixpath.join(directory, RECORDS)
    for found in whole_files.names_in(job_dir, records):
        if found.partition(".")[0] == name:
            yield f"{records}/{found}"


def latest_merged(job_dir: FileSystem) -> set[str]:
    """The latest checksums of merged files, from all the lists that can be read.

    Errors are ignored. Without a file's checksum a merge is refused, which loses nothing.
    """
    checksums: set[str] = set()
    with suppress(OSError):
        for path in _lists(job_dir, MERGED):
            with suppress(PermissionError), whole_files.closing(job_dir.open(path, "r")) as file:
                file.seek(max(0, file.opened.size - _LATEST))
                checksums.update(file.read(_LATEST).decode("latin-1").split())
    return checksums


def written(job_dir: FileSystem, directories: Collection[str]) -> set[str]:
    """The lines of every `WRITTEN` list in these directories, of which "" is the job's own.

    A list that is closed to us is skipped, as its owner's checkpoints are closed to us too.
    """
    lines: set[str] = set()
    for path in (path for each in directories for path in _lists(job_dir, WRITTEN, each)):
        with suppress(PermissionError):
            lines.update(whole_files.read_file(job_dir, path).decode("latin-1").split())
    return lines
