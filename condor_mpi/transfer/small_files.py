"""Stage many small files faster than `mover` can.

The files are read into *archives*, which are lists of members. If a companion runs on the access
point, it unpacks each archive in one go. A file is written straight to its staged path, so
`staging.tidy` must check what an attempt leaves there. Whatever fails here is left to the mover,
which waits out trouble and explains it.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice

from condor_mpi.model.files import hashing
from condor_mpi.model.files.file_system import FileSystem, NewFile
from condor_mpi.model.files.manifest import FILE, FOLDER, Entry
from condor_mpi.model.hints import Callable, Optional
from condor_mpi.process import threads
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.companion.client import Companion, Unavailable
from condor_mpi.transfer.local_files import LocalFiles, create_file

Member = tuple[str, int, int, Optional[bytes]]  # path, mode, time, and the bytes unless a folder
Packed = tuple[int, Entry, str]  # an entry's number, the entry and its checksum
_Archive = tuple[list[Member], list[Packed]]
LARGEST_FILE = 256 << 10
_MOST_BYTES, _MOST_MEMBERS = 1 << 20, 1000


def send(
    job_dir: FileSystem,
    inbox: str,
    root: str,
    entries: Sequence[Entry],
    partial: str,
    but: Collection[str],
) -> Iterator[Packed]:
    """Stage the small files and the folders among `entries`, and yield each that has arrived.

    Temporary names start with `partial`. The sources in `but` are skipped.
    """
    companion = Companion(job_dir, inbox)
    unsent, ahead = archives(root, entries, but), list[tuple[_Archive, str]]()

    def draft_next() -> None:
        """The next archive travels while the companion unpacks this one."""
        for members, packed in islice(unsent, not ahead):
            through = "" if all(entry.staged for _, entry, _ in packed) else f"{partial}all"
            draft = companion.draft("unpack", members, through) if companion.is_there() else ""
            ahead.append(((members, packed), draft))

    try:
        draft_next()
        while ahead:
            ((members, packed), draft), unpacked = ahead.pop(), 0
            with suppress(Unavailable):
                unpacked = companion.hand_over(draft, meanwhile=draft_next)
            yield from packed[:unpacked]
            rest = zip(members[unpacked:], packed[unpacked:])
            yield from _stage(job_dir, [(member, one) for member, one in rest if one[1].staged])
            draft_next()
    except OSError:
        return
    finally:
        for _, draft in ahead:
            companion.withdraw(draft)


def _stage(job_dir: FileSystem, pairs: Sequence[tuple[Member, Packed]]) -> Iterator[Packed]:
    """Stage members without the companion, and yield each that has arrived.

    No file is replaced. While this is stuck, the mover may send the same file by another route.
    """
    made: set[str] = set()
    files: list[tuple[NewFile, Packed]] = []
    for (path, mode, mtime, data), one in pairs:
        folder = path if data is None else path.rpartition("/")[0]
        if folder and folder not in made:
            threads.check()
            whole_files.make_folder(job_dir, folder, mode | 0o700 if data is None else 0o777)
            made.add(folder)
        if data is None:
            yield one
        else:
            files.append(((path, mode, mtime, data), one))
    with closing(job_dir.create_each(file for file, _ in files)) as created:
        for _, (_, one) in zip(created, files):
            yield one
            threads.check()


def is_small(entry: Entry, largest: int = LARGEST_FILE) -> bool:
    return entry.kind == FILE and entry.size <= largest and not entry.holes


def archives(
    root: str, entries: Sequence[Entry], but: Collection[str], largest: int = LARGEST_FILE
) -> Iterator[_Archive]:
    members: list[Member] = []
    packed: list[Packed] = []
    size = 0
    for number, entry in enumerate(entries):
        threads.check()
        data, checksum = None, ""
        if is_small(entry, largest):
            data = None if entry.source in but else _read(os.path.join(root, entry.source), entry)
        if data is not None:
            checksum = hashing.sha256(data).hexdigest()
        if entry.kind == FOLDER or (checksum and entry.sha256 in ("", checksum)):
            members.append((entry.staged or entry.name, entry.mode, entry.mtime, data))
            packed.append((number, entry, checksum))
            size += entry.size
        if size >= _MOST_BYTES or len(members) == _MOST_MEMBERS:
            yield members, packed
            members, packed, size = [], [], 0
    if members:
        yield members, packed


def _read(path: str, entry: Entry) -> bytes | None:
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = os.read(descriptor, entry.size)
        finally:
            os.close(descriptor)
        return data if len(data) == entry.size else None
    return None


def unpack(root: str, step: Callable[[], None], members: Sequence[Member], partial: str) -> int:
    """Write members below `root`. Returns how many of them, from the first on, are whole."""
    done, made = 0, ""
    with suppress(OSError):
        for path, mode, mtime, data in members:
            step()
            target = os.path.join(root, path)
            if (folder := target.rpartition("/")[0]) != made:
                _make_below(root, made := folder)
            if data is None:
                with suppress(FileExistsError):
                    os.mkdir(target, mode | 0o700)
            elif partial:
                create_file(f"{folder}/{partial}", mode, mtime, data)
                try:
                    os.rename(f"{folder}/{partial}", target)
                except OSError:
                    os.unlink(f"{folder}/{partial}")
                    raise
            else:
                create_file(target, mode, mtime, data)
            done += 1
    return done


def _make_below(root: str, folder: str) -> None:
    """Make a folder, but only if `root` exists. A job's directory that has moved is not remade."""
    os.stat(root)
    whole_files.make_folder(LocalFiles(root), folder)
