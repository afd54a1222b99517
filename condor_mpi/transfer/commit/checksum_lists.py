"""Two lists of checksums, one on a line, that tell later jobs in a directory about their inputs.

Trouble with one does not fail the job. But a version that `WRITTEN` lacks is later taken for the
user's edit.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress

from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.paths import RECORDS
from condor_mpi.transfer import whole_files

# The files that jobs have merged. Several nodes may write such a file again.
MERGED = f"{RECORDS}/merged"
# The versions of inputs that jobs have made, as against the user; and each `merge_digest`.
WRITTEN = f"{RECORDS}/written"
_LATEST = 1 << 19  # bytes, which list about 8,000 files


def add(job_dir: FileSystem, path: str, checksums: Sequence[str]) -> None:
    with suppress(OSError):
        if checksums:
            whole_files.append_line(job_dir, path, "\n".join(checksums).encode())


def latest_merged(job_dir: FileSystem) -> set[str]:
    with suppress(OSError):
        if found := whole_files.stat_or_none(job_dir, MERGED):
            with whole_files.closing(job_dir.open(MERGED, "r")) as file:
                file.seek(max(0, found.size - _LATEST))
                return set(file.read(_LATEST).decode("latin-1").split())
    return set()


def written_among(job_dir: FileSystem, checksums: Collection[str]) -> set[str]:
    with suppress(PermissionError):
        lines = whole_files.read_file(job_dir, WRITTEN).decode("latin-1").split()
        return set(checksums).intersection(lines)
    return set()
