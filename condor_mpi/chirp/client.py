"""Files and job attributes on the access point. Failures are OSErrors, as they are locally.

The package's docstring explains the starter and the shadow. File descriptors belong to the shadow,
which checks nothing. Using one after the shadow was replaced would write into some other file. So
an open file becomes invalid whenever contact may have been lost.

A starter dies if its connection breaks during an `open`. So the descriptor of a file that is needed
again and again is kept, and serves the next `open` if it still stands for that file.

`putfile` is never sent: if the shadow cannot create the file it answers twice, which breaks the
job's control connection and restarts the job.
"""

from __future__ import annotations

import _thread
import errno
import os
import posixpath
import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from itertools import islice

from condor_mpi.chirp import wire
from condor_mpi.model.files.file_system import NewFile, Stat
from condor_mpi.model.files.paths import PARTIAL
from condor_mpi.model.hints import Callable

LARGEST_PIECE = 16 << 20
# After so many seconds with no reply, the shadow may have been replaced unnoticed. A replacement
# takes longer than this, so requests at shorter intervals would notice it.
_UNWATCHED = 4.0
_RECHECK = 1.0
_LONGEST_STEP = 1 << 30
_AT_ONCE = 16  # files in a batch. Other threads wait for it, and the shadow holds them all open.


class Chirp:
    """A `FileSystem` on the access point, which also reaches the job's attributes and event log.

    `root` is the job's directory. Paths are sent with `root` in front, because the shadow's own
    working directory is out of date after a move or a remount.
    """

    lists_dangling_links = False

    def __init__(self, exchange: wire.Exchange, root: str = "") -> None:
        self._exchange, self.root = exchange, root
        self._lock = _thread.RLock()
        self._last_reply = 0.0
        self.last_cut_off: float | None = None
        self._live: dict[int, ChirpFile] = {}
        self._kept: dict[tuple[str, str], ChirpFile] = {}  # by path and flags
        self._at_root, self._root_checked = False, -_RECHECK
        self._private_folder, self._owner = "", 0

    def keep_private(self, folder: str, owner: int) -> None:
        """Refuse to open a file below `folder` unless `owner` owns it and it is closed to others.

        Each file is checked, because whoever may write to a folder above could swap `folder` for
        another at any time.
        """
        self._private_folder, self._owner = f"{folder}/", owner

    def request(
        self,
        *words: str | int,
        payload: bytes = b"",
        follows: str = wire.NOTHING,
        file: ChirpFile | None = None,
        unchecked: bool = False,
        more: wire.More = wire.no_more,
    ) -> wire.Reply:
        """Send one request and return its reply. An error code raises, unless `unchecked`."""
        request = wire.encode_request(*words), payload, follows
        with self._lock:
            self._forget_if_unwatched()
            if file and self._live.get(file.descriptor) is not file:
                raise OSError(errno.ESTALE, "The file must be opened again", file.path)
            if file and words[0] == "close":
                del self._live[file.descriptor]
            [reply] = self._ask([request], more, unchecked)
        if reply[0] < 0 and not unchecked:
            raise wire.error_for(reply[0], file.path if file else str(words[1]))
        return reply

    def _forget_if_unwatched(self) -> None:
        if time.monotonic() - self._last_reply > _UNWATCHED:
            self._live.clear()

    def _ask(
        self, requests: Sequence[wire.Request], more: wire.More, unchecked: bool = False
    ) -> Sequence[wire.Reply]:
        """Send requests and return the replies. Needs the lock. Raises only if contact is lost."""
        try:
            replies = self._exchange(requests, more)
            if not unchecked and (wire.CUT_OFF, b"") in replies:
                raise wire.error_for(wire.CUT_OFF, None)
            return replies
        except ConnectionError as error:
            if isinstance(error, wire.ShadowGone):
                self.last_cut_off = time.monotonic()
            self._live.clear()
            raise
        finally:
            self._last_reply = time.monotonic()

    def _at(self, path: str, temporary: bool = False) -> str:
        """The path to send: the full one, or the relative one for a temporary file if that works.

        The starter reads requests byte by byte, so a short path is faster. A temporary file's
        removal and its new name use full paths, which an outdated working directory cannot mislead.
        """
        temporary = temporary or posixpath.basename(path).startswith(PARTIAL)
        if temporary and self._shadow_is_at_root():
            return path
        return posixpath.join(self.root, path)

    def _shadow_is_at_root(self) -> bool:
        """Whether the shadow's working directory is `root`."""
        if time.monotonic() - self._root_checked > _RECHECK:
            try:
                places = (".", posixpath.join(self.root, "."))
                own, root = (self.request("lstat", at, follows=wire.LINE)[1] for at in places)
                self._at_root = own.split()[:2] == root.split()[:2]  # device and inode
            except OSError:
                self._at_root = False
            self._root_checked = time.monotonic()
        return self._at_root

    def open(self, path: str, flags: str, mode: int = 0o666) -> ChirpFile:
        is_private = self._private_folder and path.startswith(self._private_folder)
        with self._lock:
            at, mode = self._at(path, "x" in flags), 0o600 if is_private else mode
            descriptor, found = self._reuse(path, flags) or self._open(at, flags, mode)
            is_exposed = is_private and (found.owner != self._owner or found.mode & 0o077)
            is_kept = "k" in flags and not is_exposed
            file = self._live[descriptor] = ChirpFile(self, descriptor, path, found, is_kept)
            self._kept.pop((path, flags), None)
            if is_kept:
                self._kept[path, flags] = file
        if is_exposed:
            file.close()
            raise OSError(errno.EACCES, "The file is not private to the job's owner", path)
        return file

    def _open(self, at: str, flags: str, mode: int) -> tuple[int, Stat]:
        descriptor, line = self.request("open", at, flags.replace("k", ""), mode, follows=wire.LINE)
        self._kept = {key: f for key, f in self._kept.items() if f.descriptor != descriptor}
        return descriptor, wire.read_stat(line)

    def _reuse(self, path: str, flags: str) -> tuple[int, Stat] | None:
        """The kept descriptor for this path and these flags, if it still stands for that file."""
        if not (old := self._kept.get((path, flags))):
            return None
        try:
            found = wire.read_stat(self.request("fstat", old.descriptor, follows=wire.LINE)[1])
            if len({(one.device, one.inode) for one in (old.opened, found, self.stat(path))}) > 1:
                return None
            if "a" not in flags:
                self.request("lseek", old.descriptor, 0, 0)
        except ConnectionError:
            raise
        except OSError:
            return None
        return old.descriptor, found

    def create_each(self, files: Iterable[NewFile]) -> Generator[None, None, None]:
        from condor_mpi.chirp.batch import Batch

        left = iter(files)
        while some := list(islice(left, _AT_ONCE)):
            batch = Batch(some, [self._at(path, temporary=True) for path, *_ in some])
            whole = 0
            try:
                with self._lock:
                    self._forget_if_unwatched()
                    replies = self._ask(batch.first, batch.more)
                for _ in batch.check(replies):
                    whole += 1
                    yield
            finally:
                with suppress(OSError):
                    for path, *_ in some[whole : batch.opened]:
                        self.unlink(path)

    def stat(self, path: str) -> Stat:
        return wire.read_stat(self.request("lstat", self._at(path), follows=wire.LINE)[1])

    def listdir(self, path: str) -> list[str]:
        names = self.request("getdir", self._at(path), follows=wire.BYTES)[1].split(b"\n")
        return [os.fsdecode(name) for name in names if name]

    def readlink(self, path: str) -> str:
        return os.fsdecode(self.request("readlink", self._at(path), 4096, follows=wire.BYTES)[1])

    def rename(self, old: str, new: str) -> None:
        self.request("rename", self._at(old), posixpath.join(self.root, new))

    def unlink(self, path: str) -> None:
        self.request("unlink", posixpath.join(self.root, path))

    def mkdir(self, path: str, mode: int = 0o777) -> None:
        self.request("mkdir", self._at(path), mode)

    def rmdir(self, path: str) -> None:
        self.request("rmdir", self._at(path))

    def chmod(self, path: str, mode: int) -> None:
        self.request("chmod", self._at(path), mode)

    def utime(self, path: str, mtime: int) -> None:
        self.request("utime", self._at(path), mtime, mtime)

    def link(self, existing: str, path: str) -> None:
        self.request("link", self._at(existing), self._at(path))

    def symlink(self, target: str, path: str) -> None:
        self.request("symlink", target, self._at(path))

    def attribute(self, name: str) -> str:
        """An attribute of node 0's job, as the text that stands in its ClassAd."""
        return os.fsdecode(self.request("get_job_attr", name, follows=wire.BYTES)[1])

    def set_attribute(self, name: str, expression: str) -> None:
        self.request("set_job_attr", name, expression)

    def log(self, text: str) -> None:
        """Add text to the job's event log. An event holds 127 bytes, so up to six are used."""
        import textwrap

        plain = text.encode("ascii", "backslashreplace").decode()
        for line in textwrap.wrap(plain, 114, break_on_hyphens=False)[:6]:
            self.request("ulog", f"condor-mpi: {line}")


class ChirpFile:
    def __init__(
        self, chirp: Chirp, descriptor: int, path: str, opened: Stat, is_kept: bool
    ) -> None:
        self._chirp, self.descriptor, self.path, self.opened = chirp, descriptor, path, opened
        self.is_kept, self._position = is_kept, 0

    def write(self, data: bytes, sent: Callable[[], object] = lambda: None) -> None:
        """Write all of `data`. Empty data is not sent: a `write` of 0 bytes kills the starter."""

        def more(replies: Sequence[wire.Reply]) -> Sequence[wire.Request]:
            if not replies:
                sent()
            return ()

        while data:
            piece = data[:LARGEST_PIECE]
            count, _ = self._chirp.request(
                "write", self.descriptor, len(piece), payload=piece, file=self, more=more
            )
            if count == 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.path)
            data, self._position = data[count:], self._position + count

    def read(self, size: int) -> bytes:
        size = max(1, min(size, LARGEST_PIECE))
        data = self._chirp.request("read", self.descriptor, size, follows=wire.BYTES, file=self)[1]
        self._position += len(data)
        return data

    def seek(self, offset: int) -> None:
        """Move on by `offset` bytes, in steps, because chirp's numbers have 32 bits.

        The reply is the new position, cut to 32 bits too. Where that is negative, the starter
        reports whatever error it last had, although the step has been made.
        """
        for at in range(0, offset, _LONGEST_STEP):
            step = min(offset - at, _LONGEST_STEP)
            self._position += step
            wraps = bool(self._position & 1 << 31)
            self._chirp.request("lseek", self.descriptor, step, 1, file=self, unchecked=wraps)

    def sync(self) -> None:
        self._chirp.request("fsync", self.descriptor, file=self)

    def close(self) -> None:
        if not self.is_kept:
            self._chirp.request("close", self.descriptor, file=self)
