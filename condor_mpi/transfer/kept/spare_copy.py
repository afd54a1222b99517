"""A *spare copy*: a group member's smaller files, held as one file in the spool during delivery.

HTCondor's starter, which runs the member, dies if its connection breaks while it opens a file on
the access point. With many files that is likely. The copy takes only one `open`, and lets the next
attempt deliver the files. It is a row of marshalled archives, as `small_files` makes them.
"""

from __future__ import annotations

import marshal
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate

from condor_mpi.lean import re
from condor_mpi.model.files.entries import MARSHAL_VERSION
from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.files.paths import SpoolPaths, kept_path
from condor_mpi.process import threads
from condor_mpi.transfer import small_files, whole_files

_FEWEST_FILES = 4  # fewer take hardly more opens than the copy itself
_LARGEST_FILE, _MOST_BYTES = 16 << 20, 1 << 30


def left_out(entries: Sequence[Entry], saved: Collection[str]) -> list[int] | None:
    """The numbers of the entries that the copy will not hold, or None if there is to be no copy.

    What the copy holds travels twice. So it leaves out the larger files, which spend little of
    their time in an `open`, and those that are `saved` on the access point already.
    """
    others, medium, count = [], [], 0
    for number, entry in enumerate(entries):
        if entry.source in saved or not small_files.is_small(entry, _LARGEST_FILE):
            others.append(number)
        else:
            count += 1
            medium += [(entry.size, number)] * (entry.size > small_files.LARGEST_FILE)
    medium.sort()
    totals = accumulate(size for size, _ in medium)
    others += (number for (_, number), total in zip(medium, totals) if total > _MOST_BYTES)
    return sorted(others) if count >= _FEWEST_FILES else None


def path_of(spool: SpoolPaths, attempt: int, node: int) -> str:
    return spool.spare(attempt, f"node-{node}.files")


def save(
    job_dir: FileSystem, path: str, root: str, entries: Sequence[Entry], but: Collection[str]
) -> None:
    """Write the spare copy to `path`. An OSError is ignored, as the job can do without the copy."""

    def pieces() -> Iterator[bytes]:
        for members, packed in small_files.archives(root, entries, but, _LARGEST_FILE):
            kept = [(kept_path(".", e.source), *m[1:]) for m, (_, e, _) in zip(members, packed)]
            yield marshal.dumps(kept, MARSHAL_VERSION)

    try:
        whole_files.replace_file(job_dir, path, pieces())
    except OSError:
        remove(job_dir, f"{path}.part")


def remove(job_dir: FileSystem, path: str) -> None:
    with suppress(OSError):
        job_dir.unlink(path)


def find(job_dir: FileSystem, spool: SpoolPaths, attempt: int) -> dict[int, str]:
    """An attempt's copies, by node."""
    pattern, names = (
        rf"attempt-{attempt}\.node-(\d+)\.files",
        whole_files.names_in(job_dir, spool.folder),
    )
    found = filter(None, (re.fullmatch(pattern, name) for name in names))
    return {int(named[1]): f"{spool.folder}/{named[0]}" for named in found}


def remove_all(job_dir: FileSystem, spool: SpoolPaths) -> None:
    for name in whole_files.names_in(job_dir, spool.folder):
        if re.fullmatch(r"attempt-\d+\.node-\d+\.files(\.part)?", name):
            remove(job_dir, f"{spool.folder}/{name}")


def _archives_in(path: str) -> Iterator[list[small_files.Member]]:
    with open(path, "rb") as file, suppress(EOFError, ValueError):
        while True:
            yield marshal.load(file)


def fetch(
    job_dir: FileSystem, spool: SpoolPaths, attempt: int, folder: str
) -> list[tuple[int, str]]:
    """Unpack an attempt's copies as kept copies in `folder`. Returns each with its node."""
    found = []
    for node, path in find(job_dir, spool, attempt).items():
        found.append((node, copy := f"{folder}/{node}"))
        os.makedirs(copy, exist_ok=True)
        with open(f"{copy}.archives", "wb") as file:
            file.writelines(whole_files.read_pieces(job_dir, path))
        for members in _archives_in(file.name):
            small_files.unpack(copy, threads.check, members, "")
        os.unlink(file.name)
    return found


def stage(path: str, job_dir: str, entries: Sequence[Entry], partial: str) -> bool:
    """Stage these entries from their node's spare copy at `path`. Returns whether nothing failed.

    This runs on the access point.
    """
    staged, is_whole = {kept_path(".", entry.source): entry.staged for entry in entries}, True
    for members in _archives_in(path):
        owed = [
            (staged[name], mode, time, data) for name, mode, time, data in members if name in staged
        ]
        is_whole &= small_files.unpack(job_dir, threads.check, owed, partial) == len(owed)
    return is_whole
