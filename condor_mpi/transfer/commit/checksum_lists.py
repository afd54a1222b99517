"""Two lists of checksums that tell later jobs in a directory where their inputs came from.

A list has one checksum on each line. Each account appends to files of its own, so colleagues who
share a directory never lock each other out. A job reads everyone's.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.paths import RECORDS, RecordPaths
from condor_mpi.transfer import whole_files

# The files that jobs have merged. Several nodes may write such a file again.
MERGED = "merged"
# The versions of inputs that a job wrote, and not the user. It also lists each `merge_digest`.
WRITTEN = "written"
_LATEST = 1 << 19  # bytes, which list about 8,000 files


def add(job_dir: FileSystem, paths: RecordPaths, name: str, checksums: Sequence[str]) -> None:
    """Append checksums to this account's list `name`.

    An error must hold up the commit. Otherwise a program's write would later pass for a user's
    edit.
    """
    record = None
    with suppress(PermissionError):
        record = whole_files.stat_or_none(job_dir, paths.folder) if checksums else None
    if record:  # a job that could make no run record has no checkpoints either
        with whole_files.closing(job_dir.open(f"{RECORDS}/{name}.{record.owner}", "wca")) as file:
            file.write("\n".join(("", *checksums)).encode())


def _lists(job_dir: FileSystem, name: str) -> Iterator[str]:
    for found in whole_files.names_in(job_dir, RECORDS):
        if found.partition(".")[0] == name:
            yield f"{RECORDS}/{found}"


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


def written_among(job_dir: FileSystem, checksums: Collection[str]) -> set[str]:
    """Those of these checksums that the lists name as written by a job.

    A list that is closed to us is skipped, as its owner's checkpoints are closed to us too.
    """
    found: set[str] = set()
    for path in _lists(job_dir, WRITTEN):
        with suppress(PermissionError):
            found.update(whole_files.read_file(job_dir, path).decode("latin-1").split())
    return found.intersection(checksums)
