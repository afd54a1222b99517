"""Files and job attributes on the access point. Failures are OSErrors, as they are locally.

Descriptors belong to the shadow, which checks nothing: using one after the shadow was replaced
would write into some other file. So a handle dies whenever contact may have been lost.

`putfile` is never sent: if the shadow cannot create the file it answers twice, which breaks the
job's control connection and restarts the job.
"""

from __future__ import annotations

import errno
import os
import posixpath
import stat
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from typing import Callable

from condor_mpi.chirp import wire
from condor_mpi.model.files.file_system import NewFile, Stat

LARGEST_PIECE = 16 << 20
# No shadow is replaced as fast as this, so requests at shorter intervals would notice.
_UNWATCHED = 4.0
_RECHECK = 1.0
_LONGEST_STEP = 1 << 30


def _stat(line: bytes) -> Stat:
    try:
        device, inode, mode, links, _, group, _, size, _, _, _, mtime, _ = map(int, line.split())
    except ValueError:
        raise OSError(errno.EIO, "The access point could not describe the file") from None
    return Stat(mode, size, mtime, device, inode, group, links)


def _plain(*words: str | int, payload: bytes = b"") -> wire.Request:
    return wire.encode_request(*words), payload, wire.NOTHING


def _check(replies: Sequence[wire.Reply], path: str) -> None:
    for code, _ in replies:
        if code < 0:
            raise wire.error_for(code, path)


class Chirp:
    """`root` is the job's directory. The shadow's own idea of it outlives a move or a remount."""

    def __init__(self, exchange: wire.Exchange, root: str = "") -> None:
        self._exchange, self.root = exchange, root
        self._lock = threading.RLock()
        self._last_reply = 0.0
        self.last_cut_off: float | None = None
        self._live: dict[int, ChirpFile] = {}
        self._at_root, self._root_checked = False, -_RECHECK

    def request(
        self,
        *words: str | int,
        payload: bytes = b"",
        follows: str = wire.NOTHING,
        file: ChirpFile | None = None,
        unchecked: bool = False,
        more: wire.More = wire.no_more,
    ) -> wire.Reply:
        request = wire.encode_request(*words), payload, follows
        with self._lock:
            if file:
                self._check_live(file, closes=words[0] == "close")
            replies = self._ask([request], more, unchecked)
        if not unchecked:
            _check(replies, file.path if file else str(words[1]))
        return replies[0]

    def _check_live(self, file: ChirpFile, closes: bool) -> None:
        watched = time.monotonic() - self._last_reply <= _UNWATCHED
        if not watched or self._live.get(file.descriptor) is not file:
            raise OSError(errno.ESTALE, "The file must be opened again", file.path)
        if closes:
            del self._live[file.descriptor]

    def _ask(
        self, requests: Sequence[wire.Request], more: wire.More, unchecked: bool = False
    ) -> Sequence[wire.Reply]:
        """Needs the lock. It raises only if contact is lost."""
        if time.monotonic() - self._last_reply > _UNWATCHED:
            self._live.clear()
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
        """The starter reads requests byte by byte, so temporary files go by the shorter path.

        Their rename and their removal use a full path, which no stale idea of the root misleads.
        """
        temporary = temporary or posixpath.basename(path).startswith(".part-")
        if temporary and self._shadow_is_at_root():
            return path
        return posixpath.join(self.root, path)

    def _shadow_is_at_root(self) -> bool:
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
        with self._lock:
            at = self._at(path, "x" in flags)
            descriptor, line = self.request("open", at, flags, mode, follows=wire.LINE)
            file = self._live[descriptor] = ChirpFile(self, descriptor, path, _stat(line))
        return file

    def create_each(self, files: Iterable[NewFile]) -> Generator[None, None, None]:
        """Each file is closed behind the next one's `open`, so the starter never waits for data.

        An `open` is never queued behind another request, as that one may find the node cut off.
        """
        begun: deque[ChirpFile] = deque()  # at most two
        closing: Sequence[wire.Request] = ()
        try:
            for new in files:
                closing = self._create(new, begun, closing)
                if len(begun) > 1:
                    begun.popleft()
                    yield
            if begun:
                with self._lock:
                    self._check_live(begun[0], closes=True)
                    _check(self._ask(closing, wire.no_more), begun[0].path)
                begun.clear()
                yield
        finally:
            for file in begun:
                with suppress(OSError):
                    file.close()
                with suppress(OSError):
                    self.unlink(file.path)

    def _create(
        self, new: NewFile, begun: deque[ChirpFile], closing: Sequence[wire.Request]
    ) -> Sequence[wire.Request]:
        """Adds to `begun`. `closing` ends the file before; it returns what will end this one."""
        path, mode, mtime, data = new
        at, own_closing = self._at(path, temporary=True), list[wire.Request]()

        def fill(replies: Sequence[wire.Reply]) -> list[wire.Request]:
            if len(replies) != 1 or (descriptor := replies[0][0]) < 0:
                return []
            file = self._live[descriptor] = ChirpFile(self, descriptor, path, _stat(replies[0][1]))
            begun.append(file)
            own_closing.extend((_plain("close", descriptor), _plain("utime", at, mtime, mtime)))
            added = [_plain("chmod", at, mode)] if stat.S_IMODE(file.opened.mode) != mode else []
            return [*added, _plain("write", descriptor, len(data), payload=data)] if data else added

        opening = wire.encode_request("open", at, "wcx", mode), b"", wire.LINE
        with self._lock:
            if closing:
                self._check_live(begun[0], closes=True)
            replies = self._ask([opening, *closing], fill)
        _check(replies, path)
        if data and replies[-1][0] < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
        return own_closing

    def stat(self, path: str) -> Stat:
        return _stat(self.request("lstat", self._at(path), follows=wire.LINE)[1])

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
        """The ClassAd text of an attribute of node 0's job ad."""
        return os.fsdecode(self.request("get_job_attr", name, follows=wire.BYTES)[1])

    def set_attribute(self, name: str, expression: str) -> None:
        self.request("set_job_attr", name, expression)

    def log(self, text: str) -> None:
        """Add to the job's event log, in as many events as HTCondor's 127 bytes each require."""
        import textwrap

        plain = text.encode("ascii", "backslashreplace").decode()
        for line in textwrap.wrap(plain, 114, break_on_hyphens=False)[:6]:
            self.request("ulog", f"condor-mpi: {line}")


class ChirpFile:
    def __init__(self, chirp: Chirp, descriptor: int, path: str, opened: Stat) -> None:
        self._chirp, self.descriptor, self.path, self.opened = chirp, descriptor, path, opened
        self._position = 0

    def write(self, data: bytes, sent: Callable[[], object] = lambda: None) -> None:
        """Writes nothing for no data: a `write` of 0 bytes kills the starter."""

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
        """Chirp's numbers have 32 bits, so this moves on in steps.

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
        self._chirp.request("close", self.descriptor, file=self)
