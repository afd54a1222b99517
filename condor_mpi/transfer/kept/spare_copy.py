"""A copy of a group member's smaller files in the spool, for as long as they travel one by one.

A starter dies if its connection breaks during an `open`, and with many files that is likely. The
copy takes one `open`, and lets the next attempt deliver them. It is a row of marshalled archives.
"""

from __future__ import annotations

import marshal
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate

from condor_mpi.model.files.entries import MARSHAL_VERSION
from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.files.paths import SpoolPaths, kept_path
from condor_mpi.process import threads
from condor_mpi.transfer import small_files, whole_files

_FEWEST_FILES = 4  # fewer take hardly more opens than the copy itself
_LARGEST_FILE, _MOST_BYTES = 16 << 20, 1 << 30


def largest_in(entries: Sequence[Entry]) -> int:
    """The size up to which files go into the copy, or 0 for no copy.

    They travel twice, so the larger ones are left out. Little of their time is spent in an `open`.
    """
    sizes = sorted(e.size for e in entries if small_files.is_small(e, _LARGEST_FILE))
    too_large = (size for size, total in zip(sizes, accumulate(sizes)) if total > _MOST_BYTES)
    largest = next(too_large, _LARGEST_FILE + 1) - 1
    return max(largest, small_files.LARGEST_FILE) if len(sizes) >= _FEWEST_FILES else 0


def path_of(spool: SpoolPaths, attempt: int, node: int) -> str:
    return spool.spare(attempt, f"node-{node}.files")


def save(
    job_dir: FileSystem, path: str, root: str, entries: Sequence[Entry], but: Collection[str]
) -> None:
    """The job can do without it."""

    def pieces() -> Iterator[bytes]:
        for members, packed in small_files.archives(root, entries, but, largest_in(entries)):
            kept = [(kept_path(".", e.source), *m[1:]) for m, (_, e, _) in zip(members, packed)]
            yield marshal.dumps(kept, MARSHAL_VERSION)

    try:
        whole_files.replace_file(job_dir, path, pieces())
    except OSError:
        remove(job_dir, f"{path}.part")


def remove(job_dir: FileSystem, path: str) -> None:
    with suppress(OSError):
        job_dir.unlink(path)


def fetch(
    job_dir: FileSystem, spool: SpoolPaths, attempt: int, folder: str
) -> list[tuple[int, str]]:
    """Unpack an attempt's copies as kept copies in `folder`. Returns each with its node."""
    found = []
    for name in whole_files.names_in(job_dir, spool.folder):
        if named := re.fullmatch(rf"attempt-{attempt}\.node-(\d+)\.files", name):
            found.append((int(named[1]), copy := f"{folder}/{named[1]}"))
            os.makedirs(copy, exist_ok=True)
            with open(f"{copy}.archives", "w+b") as file, suppress(EOFError):
                file.writelines(whole_files.read_pieces(job_dir, f"{spool.folder}/{name}"))
                file.seek(0)
                while True:
                    small_files.unpack(copy, threads.check, marshal.load(file), "")
    return found
