"""Whole-file operations at home, built from the single calls that chirp has."""

from __future__ import annotations

import posixpath
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from condor_mpi.model.files.file_system import Home, HomeFile, Stat

PIECE = 4 << 20


def describe(error: OSError) -> str:
    return str(error.strerror or error)


def stat_or_none(home: Home, path: str) -> Stat | None:
    try:
        return home.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def make_folder(home: Home, path: str, mode: int = 0o777) -> bool:
    """Make a folder and those above it. Returns whether it is new."""
    try:
        home.mkdir(path, mode)
    except FileExistsError:
        return False
    except FileNotFoundError:
        parent = posixpath.dirname(path)
        if not parent.strip("/"):
            raise
        make_folder(home, parent)
        with suppress(FileExistsError):
            home.mkdir(path, mode)
    return True


def create(home: Home, path: str, flags: str, mode: int = 0o666) -> HomeFile:
    """Open a file for writing, making its folder if that is missing."""
    try:
        return home.open(path, flags, mode)
    except FileNotFoundError:
        if not posixpath.dirname(path):
            raise
        make_folder(home, posixpath.dirname(path))
        return home.open(path, flags, mode)


@contextmanager
def closing(file: HomeFile) -> Iterator[HomeFile]:
    """A failed close counts (NFS reports a full disk then), but does not hide an earlier error."""
    try:
        yield file
    except BaseException:
        with suppress(OSError):
            file.close()
        raise
    file.close()


def read_pieces(home: Home, path: str) -> Iterator[bytes]:
    with closing(home.open(path, "r")) as file:
        while piece := file.read(max(1 << 16, min(file.opened.size, PIECE))):
            yield piece


def read_file(home: Home, path: str) -> bytes:
    """A missing file reads as empty."""
    return b"".join(read_pieces(home, path)) if stat_or_none(home, path) else b""


def replace_file(home: Home, path: str, data: bytes) -> None:
    with closing(create(home, f"{path}.part", "wct")) as file:
        file.write(data)
    home.rename(f"{path}.part", path)


def append_line(home: Home, path: str, line: bytes) -> None:
    """The newline in front ends whatever a full disk cut short before."""
    with closing(create(home, path, "wca", 0o600)) as file:
        file.write(b"\n" + line)


def remove_tree(home: Home, path: str) -> None:
    found = stat_or_none(home, path)
    if found and stat.S_ISDIR(found.mode):
        for name in home.listdir(path):
            remove_tree(home, f"{path}/{name}")
        home.rmdir(path)
    elif found:
        home.unlink(path)
