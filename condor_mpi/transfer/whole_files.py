"""Whole-file operations, built from the single calls that chirp has."""

from __future__ import annotations

import hashlib
import posixpath
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from condor_mpi.model.files.file_system import FileSystem, OpenFile, Stat
from condor_mpi.process import threads

PIECE = 4 << 20


def describe(error: OSError) -> str:
    return str(error.strerror or error)


def stat_or_none(files: FileSystem, path: str) -> Stat | None:
    threads.check()
    try:
        return files.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def make_folder(files: FileSystem, path: str, mode: int = 0o777) -> bool:
    """Make a folder and those above it. Returns whether it is new."""
    try:
        files.mkdir(path, mode)
    except FileExistsError:
        return False
    except FileNotFoundError:
        parent = posixpath.dirname(path)
        if not parent.strip("/"):
            raise
        make_folder(files, parent)
        with suppress(FileExistsError):
            files.mkdir(path, mode)
    return True


def create(files: FileSystem, path: str, flags: str, mode: int = 0o666) -> OpenFile:
    """Open a file for writing, making its folder if that is missing."""
    try:
        return files.open(path, flags, mode)
    except FileNotFoundError:
        if not posixpath.dirname(path):
            raise
        make_folder(files, posixpath.dirname(path))
        return files.open(path, flags, mode)


@contextmanager
def closing(file: OpenFile) -> Iterator[OpenFile]:
    """A failed close counts (NFS reports a full disk then), but does not hide an earlier error."""
    try:
        yield file
    except BaseException:
        with suppress(OSError):
            file.close()
        raise
    file.close()


def read_pieces(files: FileSystem, path: str) -> Iterator[bytes]:
    with closing(files.open(path, "r")) as file:
        while piece := file.read(max(1 << 16, min(file.opened.size, PIECE))):
            yield piece
            threads.check()


def checksum(files: FileSystem, path: str) -> str:
    digest = hashlib.sha256()
    for piece in read_pieces(files, path):
        digest.update(piece)
    return digest.hexdigest()


def read_file(files: FileSystem, path: str) -> bytes:
    """A missing file reads as empty."""
    return b"".join(read_pieces(files, path)) if stat_or_none(files, path) else b""


def replace_file(files: FileSystem, path: str, data: bytes) -> None:
    with closing(create(files, f"{path}.part", "wct")) as file:
        file.write(data)
    files.rename(f"{path}.part", path)


def append_line(files: FileSystem, path: str, line: bytes) -> None:
    """The newline in front ends whatever a full disk cut short before."""
    with closing(create(files, path, "wca", 0o600)) as file:
        file.write(b"\n" + line)


def remove_tree(files: FileSystem, path: str) -> None:
    found = stat_or_none(files, path)
    if found and stat.S_ISDIR(found.mode):
        for name in files.listdir(path):
            remove_tree(files, f"{path}/{name}")
        files.rmdir(path)
    elif found:
        files.unlink(path)
