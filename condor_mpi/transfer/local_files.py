"""A `FileSystem` on a folder that this node reaches directly, and not through chirp."""

from __future__ import annotations

import os
import stat
from collections.abc import Generator, Iterable

from condor_mpi.model.files.file_system import NewFile, Stat
from condor_mpi.model.hints import Callable

_FLAGS = {
    "r": os.O_RDONLY,
    "w": os.O_WRONLY,
    "a": os.O_APPEND,
    "c": os.O_CREAT,
    "t": os.O_TRUNC,
    "x": os.O_EXCL,
}


def _stat(found: os.stat_result) -> Stat:
    identity = found.st_dev, found.st_ino, found.st_gid, found.st_nlink, found.st_uid
    return Stat(found.st_mode, found.st_size, int(found.st_mtime), *identity)


def create_file(path: str, mode: int, mtime: int, data: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode | 0o600)
    try:
        try:
            if stat.S_IMODE(os.fstat(descriptor).st_mode) != mode:
                os.fchmod(descriptor, mode)
            while data:
                data = data[os.write(descriptor, data) :]
            os.utime(descriptor, (mtime, mtime))
        finally:
            os.close(descriptor)
    except OSError:
        os.unlink(path)
        raise


class LocalFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.opened = _stat(os.fstat(descriptor))

    def write(self, data: bytes, sent: Callable[[], object] = lambda: None) -> None:
        sent()
        while data:
            data = data[os.write(self._descriptor, data) :]

    def read(self, size: int) -> bytes:
        return os.read(self._descriptor, size)

    def seek(self, offset: int) -> None:
        os.lseek(self._descriptor, offset, os.SEEK_CUR)

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


class LocalFiles:
    lists_dangling_links = True

    def __init__(self, root: str) -> None:
        self.root = root

    def _at(self, path: str) -> str:
        return os.path.join(self.root, path)

    def open(self, path: str, flags: str, mode: int = 0o666) -> LocalFile:
        return LocalFile(os.open(self._at(path), sum(_FLAGS.get(f, 0) for f in flags), mode))

    def create_each(self, files: Iterable[NewFile]) -> Generator[None, None, None]:
        for path, mode, mtime, data in files:
            create_file(self._at(path), mode, mtime, data)
            yield

    def stat(self, path: str) -> Stat:
        return _stat(os.lstat(self._at(path)))

    def listdir(self, path: str) -> list[str]:
        return os.listdir(self._at(path))

    def readlink(self, path: str) -> str:
        return os.readlink(self._at(path))

    def rename(self, old: str, new: str) -> None:
        os.rename(self._at(old), self._at(new))

    def unlink(self, path: str) -> None:
        os.unlink(self._at(path))

    def mkdir(self, path: str, mode: int = 0o777) -> None:
        os.mkdir(self._at(path), mode)

    def rmdir(self, path: str) -> None:
        os.rmdir(self._at(path))

    def chmod(self, path: str, mode: int) -> None:
        os.chmod(self._at(path), mode)

    def utime(self, path: str, mtime: int) -> None:
        os.utime(self._at(path), (mtime, mtime))

    def link(self, existing: str, path: str) -> None:
        os.link(self._at(existing), self._at(path))

    def symlink(self, target: str, path: str) -> None:
        os.symlink(target, self._at(path))
