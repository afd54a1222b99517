"""Whole-file operations, built from the single calls of a `FileSystem`."""

from __future__ import annotations

import errno
import posixpath
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby

from condor_mpi.model.files import hashing
from condor_mpi.model.files.file_system import FileSystem, OpenFile, Reader, Stat, Writer
from condor_mpi.model.files.paths import PARTIAL
from condor_mpi.model.hints import TypeVar
from condor_mpi.process import threads

F = TypeVar("F", bound="Reader | Writer")
PIECE = 2 << 20
_HOLE = 64 << 10
_ZEROS = bytes(_HOLE)
_CLOSED = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EROFS)
_FULL = (errno.ENOSPC, errno.EDQUOT)


def describe(error: OSError) -> str:
    return str(error.strerror or error)


def stat_or_none(files: FileSystem, path: str) -> Stat | None:
    threads.check()
    try:
        return files.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_open_folder(files: FileSystem, path: str) -> bool:
    """Whether this is a folder that its owner may write in. Raises only ConnectionError."""
    try:
        return bool(files.stat(f"{path}/.").mode & stat.S_IWUSR)
    except ConnectionError:
        raise
    except OSError:
        return False


def may_create_in(files: FileSystem, folder: str) -> bool:
    """Whether the folder exists and we may add to it. Only a try shows that, as modes are not all.

    A full disk does not count against it. An error that leaves a doubt is raised.
    """
    probe = posixpath.join(folder, f"{PARTIAL}probe")
    try:
        with suppress(FileExistsError):
            files.mkdir(probe)
    except OSError as error:
        if error.errno not in (*_CLOSED, *_FULL):
            raise
        return error.errno in _FULL
    with suppress(FileNotFoundError, PermissionError):  # another job may be trying too
        files.rmdir(probe)
    return True


def make_folder(files: FileSystem, path: str, mode: int = 0o777) -> bool:
    """Make a folder and those above it. Returns whether it is new."""
    missing, is_new = [path], False
    while True:
        try:
            with suppress(FileExistsError):
                files.mkdir(missing[-1], 0o777 if missing[1:] else mode)
                is_new = True
            break
        except FileNotFoundError:
            missing.append(posixpath.dirname(missing[-1]))
            if not missing[-1].strip("/"):
                raise
    for folder in missing[-2::-1]:
        with suppress(FileExistsError):
            files.mkdir(folder, mode if folder == path else 0o777)
    return is_new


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
def closing(file: F) -> Iterator[F]:
    """Close the file at the end of the block.

    A failed close raises, as NFS reports a full disk then. But it does not hide an earlier error.
    """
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


def checksum(files: FileSystem, path: str, most: int = sys.maxsize) -> str:
    pieces = read_pieces(files, path)
    digest = hashing.sha256((piece := next(pieces, b""))[:most])
    while (most := most - len(piece)) > 0 and (piece := next(pieces, b"")):
        digest.update(piece[:most])
    return digest.hexdigest()


def read_file(files: FileSystem, path: str) -> bytes:
    """A missing file reads as empty."""
    return b"".join(read_pieces(files, path)) if stat_or_none(files, path) else b""


def write_sparse(file: OpenFile, piece: bytes, is_last: bool) -> None:
    """Leave holes for long runs of zeros. The last bytes are written, as they set the size."""
    starts = range(0, len(piece), _HOLE)

    def is_hole(at: int) -> bool:
        return piece.startswith(_ZEROS, at) and not (is_last and at == starts[-1])

    for hole, run in groupby(starts, is_hole):
        first, *rest = run
        length = (len(rest) + 1) * _HOLE
        file.seek(length) if hole else file.write(piece[first : first + length])


def replace_file(files: FileSystem, path: str, data: bytes | Iterable[bytes]) -> None:
    with closing(create(files, f"{path}.part", "wct")) as file:
        gathered = bytearray()
        for piece in [data] if isinstance(data, bytes) else data:
            gathered += piece
            if len(gathered) >= PIECE:
                file.write(bytes(gathered))
                gathered.clear()
        file.write(bytes(gathered))
    files.rename(f"{path}.part", path)


def append_line(files: FileSystem, path: str, line: bytes, flags: str = "wca") -> None:
    """Append a line, with a newline in front that ends any line which a full disk cut short."""
    with closing(create(files, path, flags, 0o600)) as file:
        file.write(b"\n" + line)


def names_in(files: FileSystem, folder: str) -> set[str]:
    """The names in a folder. One that is missing or closed to us counts as empty."""
    threads.check()
    try:
        return set(files.listdir(folder or "."))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return set()


def walk(files: FileSystem, top: str) -> Iterator[tuple[str, Stat]]:
    """`top` and all below it, parents first."""
    paths = [top]
    while paths:
        if found := stat_or_none(files, path := paths.pop()):
            yield path, found
            if stat.S_ISDIR(found.mode):
                paths += (f"{path}/{name}" for name in sorted(names_in(files, path), reverse=True))


def remove_tree(files: FileSystem, top: str) -> None:
    """Folders go last, so that one which cannot be removed leaves no file behind."""
    below = reversed(list(walk(files, top)))
    for path, found in sorted(below, key=lambda one: stat.S_ISDIR(one[1].mode)):
        files.rmdir(path) if stat.S_ISDIR(found.mode) else files.unlink(path)
