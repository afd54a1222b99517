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
import threading
import time
from collections.abc import Sequence
from typing import Callable

from condor_mpi.chirp import wire
from condor_mpi.model.files.file_system import Stat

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
        then: Sequence[Sequence[str | int]] = (),
        sent: Callable[[], object] = lambda: None,
    ) -> wire.Reply:
        """`then` are further requests, which go out at once and run even if this one fails."""
        requests = [(wire.encode_request(*words), payload, follows)]
        closes = words[0] == "close"
        for more in then:
            requests.append((wire.encode_request(*more), b"", wire.NOTHING))
            closes = closes or more[0] == "close"
        with self._lock:
            if time.monotonic() - self._last_reply > _UNWATCHED:
                self._live.clear()
            if file and self._live.get(file.descriptor) is not file:
                raise OSError(errno.ESTALE, "The file must be opened again", file.path)
            if file and closes:
                del self._live[file.descriptor]
            try:
                replies = self._exchange(requests, sent)
                codes = [code for code, _ in replies if code < 0]
                if codes and not unchecked:
                    code = wire.CUT_OFF if wire.CUT_OFF in codes else codes[0]
                    raise wire.error_for(code, file.path if file else str(words[1]))
            except ConnectionError as error:
                if isinstance(error, wire.ShadowGone):
                    self.last_cut_off = time.monotonic()
                self._live.clear()
                raise
            finally:
                self._last_reply = time.monotonic()
        return replies[0]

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
            file = self._live[descriptor] = ChirpFile(self, descriptor, path, at, _stat(line))
        return file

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
    def __init__(self, chirp: Chirp, descriptor: int, path: str, at: str, opened: Stat) -> None:
        self._chirp, self.descriptor, self.path, self.opened = chirp, descriptor, path, opened
        self._at, self._position = at, 0

    def write(self, data: bytes, sent: Callable[[], object] = lambda: None) -> None:
        """Writes nothing for no data: a `write` of 0 bytes kills the starter."""
        while data:
            piece = data[:LARGEST_PIECE]
            count, _ = self._chirp.request(
                "write", self.descriptor, len(piece), payload=piece, file=self, sent=sent
            )
            if count == 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.path)
            data, self._position = data[count:], self._position + count

    def finish(self, data: bytes, mtime: int) -> None:
        closing = ("close", self.descriptor), ("utime", self._at, mtime, mtime)
        first, *rest = (("write", self.descriptor, len(data)), *closing) if data else closing
        if self._chirp.request(*first, payload=data, file=self, then=rest)[0] < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.path)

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
