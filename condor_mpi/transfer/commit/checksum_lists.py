"""Two lists of checksums, one on a line, that tell later jobs in a directory about their inputs.

Each account appends to files of its own, so colleagues who share a directory never lock each other
out. A job reads everyone's.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.paths import RECORDS, RecordPaths
from condor_mpi.transfer import whole_files

# The files that jobs have merged. Several nodes may write such a file again.
MERGED = "merged"
# The versions of inputs that jobs have made, as against the user; and each `merge_digest`.
WRITTEN = "written"
_LATEST = 1 << 19  # bytes, which list about 8,000 files


def add(job_dir: FileSystem, paths: RecordPaths, name: str, checksums: Sequence[str]) -> None:
    """Trouble must hold up the commit, or a program's write would later pass for an edit."""
    record = None
    with suppress(PermissionError):
        record = whole_files.stat_or_none(job_dir, paths.folder) if checksums else None
    if record:  # a job that could make none has no checkpoints either
        with whole_files.closing(job_dir.open(f"{RECORDS}/{name}.{record.owner}", "wca")) as file:
            file.write("\n".join(("", *checksums)).encode())


def _lists(job_dir: FileSystem, name: str) -> Iterator[str]:
    for found in whole_files.names_in(job_dir, RECORDS):
        if found.partition(".")[0] == name:
            yield f"{RECORDS}/{found}"


def latest_merged(job_dir: FileSystem) -> set[str]:
    """Without a checksum from here a merge is refused, which loses nothing."""
    checksums: set[str] = set()
    with suppress(OSError):
        for path in _lists(job_dir, MERGED):
            with suppress(PermissionError), whole_files.closing(job_dir.open(path, "r")) as file:
                file.seek(max(0, file.opened.size - _LATEST))
                checksums.update(file.read(_LATEST).decode("latin-1").split())
    return checksums


def written_among(job_dir: FileSystem, checksums: Collection[str]) -> set[str]:
    """A colleague whose list is closed to us has closed their checkpoints too."""
    found: set[str] = set()
    for path in _lists(job_dir, WRITTEN):
        with suppress(PermissionError):
            found.update(whole_files.read_file(job_dir, path).decode("latin-1").split())
    return found.intersection(checksums)
