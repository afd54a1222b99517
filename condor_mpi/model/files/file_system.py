"""One interface to files, whether a node reaches them directly or through chirp.

Chirp is HTCondor's way to reach files on the access point. Only its operations are offered here.

Relative paths start at the job's directory, or at the node's own. Every failure is an OSError. A
ConnectionError means that the whole file system is out of reach.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable

from condor_mpi.model.hints import Callable, Protocol
from condor_mpi.model.tuples import NamedTuple

NewFile = tuple[str, int, int, bytes]  # its path, mode, time and bytes


class Stat(NamedTuple):
    mode: int
    size: int
    mtime: int
    device: int
    inode: int
    group: int
    links: int
    owner: int


class Reader(Protocol):
    def read(self, size: int) -> bytes: ...
    def seek(self, offset: int) -> None:
        """Move on by so many bytes."""

    def close(self) -> None: ...


class Writer(Protocol):
    opened: Stat

    def write(self, data: bytes, sent: Callable[[], object] = ...) -> None:
        """Write all of `data`. `sent` is called once nothing is left to do but wait for that."""

    def close(self) -> None: ...


class OpenFile(Reader, Writer, Protocol):
    def sync(self) -> None: ...


class Readable(Protocol):
    """All that the source of a transfer needs to be."""

    def open(self, path: str, flags: str) -> Reader: ...


class FileSystem(Protocol):
    root: str
    lists_dangling_links: bool  # whether `listdir` names a link that leads to nothing

    def open(self, path: str, flags: str, mode: int = 0o666) -> OpenFile:
        """Open a file. `flags` are letters: read, write, append, create, truncate, x for only new.

        With k, the file may be kept open for the next such call. Its `close` then does not prove
        that the bytes were stored.
        """

    def create_each(self, files: Iterable[NewFile]) -> Generator[None, None, None]:
        """Make small files that do not exist yet, and yield once for each that is whole, in order.

        At the first trouble, it removes the files that it has not yielded for, if it can, and
        raises.
        """

    def stat(self, path: str) -> Stat:
        """Does not follow a link."""

    def listdir(self, path: str) -> list[str]: ...
    def readlink(self, path: str) -> str: ...
    def rename(self, old: str, new: str) -> None: ...
    def unlink(self, path: str) -> None: ...
    def mkdir(self, path: str, mode: int = 0o777) -> None: ...
    def rmdir(self, path: str) -> None: ...
    def chmod(self, path: str, mode: int) -> None: ...
    def utime(self, path: str, mtime: int) -> None: ...
    def link(self, existing: str, path: str) -> None: ...
    def symlink(self, target: str, path: str) -> None: ...
