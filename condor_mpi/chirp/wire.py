"""Chirp's requests and replies as bytes, and one connection to HTCondor's starter."""

from __future__ import annotations

import _thread
import errno
import os
import time
from collections.abc import Sequence

from condor_mpi.lean import re, socket
from condor_mpi.model.files.file_system import Stat
from condor_mpi.model.hints import BinaryIO, Callable

LONGEST_LINE = 5120
LONGEST_WORD = 4096
LARGEST_REPLY = 64 << 20
CUT_OFF = -17  # the starter's reply while it has lost the access point
# What follows the first line of a successful reply.
NOTHING, LINE, BYTES = "nothing", "line", "bytes"
Request = tuple[bytes, bytes, str]  # its line, its payload, and what follows in the reply
Reply = tuple[int, bytes]
# A `More` is called whenever an exchange has nothing to do but wait. It gets the replies so far,
# and may return further requests.
More = Callable[[Sequence[Reply]], Sequence[Request]]
Exchange = Callable[[Sequence[Request], More], Sequence[Reply]]

_ERRORS = {
    -1: errno.EACCES, -2: errno.EACCES, -3: errno.ENOENT, -4: errno.EEXIST, -5: errno.EFBIG,
    -6: errno.ENOSPC, -7: errno.ENOMEM, -8: errno.EINVAL, -9: errno.EMFILE, -10: errno.EBUSY,
    -11: errno.EAGAIN, -12: errno.EBADF, -13: errno.EISDIR, -14: errno.ENOTDIR,
    -15: errno.ENOTEMPTY, -16: errno.EXDEV,
}  # fmt: skip
# HTCondor gives up on a stalled access point after 300 s. Giving up sooner would leave a write
# on its way that could land after the one that replaces it.
_PATIENCE = 330
# A starter that is cut off just after it has opened a file may never send the line that describes
# the file. No write is on its way then, so we need not wait long.
_FOR_THE_LINE = 15
_FRESH = 0.01  # for so long after a good reply, an `open` is sent without a check for contact
_SPECIAL = re.compile(rb"[\\\s]")
_CODE = re.compile(rb"-?\d+\n")
_PLAIN = re.compile(r"[ -\[\]-~]{1,4000}")  # needs neither escapes nor checks


def no_more(replies: Sequence[Reply]) -> Sequence[Request]:
    return ()


def cut_off(detail: str = "the node is cut off from the access point") -> ConnectionError:
    return ConnectionError(errno.ENOTCONN, detail)


class ShadowGone(ConnectionError):
    """The starter has lost its shadow on the access point. It runs on, and may get a new one."""


def error_for(code: int, path: str | None) -> OSError:
    if code == CUT_OFF:
        return ShadowGone(*cut_off().args)
    if code in _ERRORS:
        return OSError(_ERRORS[code], os.strerror(_ERRORS[code]), path)
    return OSError(errno.EIO, "Quota exceeded, or an error of the file system", path)


def encode_request(*words: str | int) -> bytes:
    """A request's line. Refuses what chirp cannot carry, and lengths that kill the starter."""
    text = "%s " * len(words) % words
    if "" not in words and text.count(" ") == len(words) and _PLAIN.fullmatch(text):
        return f"{text[:-1]}\n".encode()
    raw = [os.fsencode(str(word)) for word in words]
    if any(not word or b"\n" in word or b"\0" in word for word in raw):
        raise OSError(errno.EINVAL, "chirp cannot carry an empty word, a newline or a NUL")
    line = b" ".join(_SPECIAL.sub(lambda found: b"\\" + found[0], word) for word in raw) + b"\n"
    if len(line) >= LONGEST_LINE or max(map(len, raw)) >= LONGEST_WORD:
        raise OSError(errno.ENAMETOOLONG, "The name is too long for chirp")
    return line


def read_reply(stream: BinaryIO, follows: str, channel: socket.socket | None = None) -> Reply:
    """Read one reply's code and data. `channel` is the socket beneath the stream."""
    line = stream.readline(32)
    if not _CODE.fullmatch(line):
        raise cut_off("the starter closed the chirp connection")
    code = int(line)
    if code < 0 or follows == NOTHING:
        return code, b""
    if follows == LINE:
        if channel:
            channel.settimeout(_FOR_THE_LINE)
        data = stream.readline(LONGEST_LINE)
        if channel:
            channel.settimeout(_PATIENCE)
        whole = data.endswith(b"\n")
    else:
        data = stream.read(code) if code <= LARGEST_REPLY else b""
        whole = len(data) == code
    if not whole:
        raise cut_off("the starter's chirp reply was cut short")
    return code, data


def read_stat(line: bytes) -> Stat:
    try:
        device, inode, mode, links, uid, gid, _, size, _, _, _, mtime, _ = map(int, line.split())
    except ValueError:
        raise OSError(errno.EIO, "The access point could not describe the file") from None
    return Stat(mode, size, mtime, device, inode, gid, links, uid)


def _send(channel: socket.socket, requests: Sequence[Request]) -> None:
    gathered = b""
    for line, payload, _ in requests:
        if len(payload) > 1 << 16:  # too long to copy
            channel.sendall(gathered + line, socket.MSG_MORE)
            channel.sendall(payload)
            gathered = b""
        else:
            gathered += line + payload
    if gathered:
        channel.sendall(gathered)


class Connection:
    """A connection to the starter. It opens at first use and after a break. Threads take turns."""

    def __init__(self, address: str, port: int, cookie: str) -> None:
        self._address, self._cookie = (address.strip("[]").encode(), port), cookie
        self._lock = _thread.allocate_lock()
        self._open: tuple[socket.socket, BinaryIO] | None = None
        self._last_success = 0.0

    @classmethod
    def from_config(cls, path: str) -> Connection:
        with open(path, encoding="utf-8") as file:
            address, port, cookie = file.read().split()
        return cls(address, int(port), cookie)

    def exchange(self, requests: Sequence[Request], more: More = no_more) -> list[Reply]:
        """Send `requests`, and those that `more` adds, and return all the replies.

        The caller must not queue an `open` behind an unanswered request. A request with a long
        reply must be the last.
        """
        with self._lock:
            try:
                # An `open` kills a starter that is cut off, so a harmless request checks first.
                stale = time.monotonic() - self._last_success > _FRESH
                if stale and requests[0][0].startswith(b"open "):
                    [(code, _)] = self._exchange([(b"access / 0\n", b"", NOTHING)], no_more)
                    if code == CUT_OFF:
                        return [(code, b"")] * len(requests)
                return self._exchange(requests, more)
            except BaseException as error:
                self.close()  # replies may be left unread
                if isinstance(error, OSError):
                    raise cut_off(f"chirp failed: {error.strerror or error}") from error
                raise

    def _exchange(self, requests: Sequence[Request], more: More) -> list[Reply]:
        self._last_success = 0.0
        channel, stream = self._open or self._connect()
        asked, replies = list(requests), list[Reply]()
        _send(channel, requests)
        while True:
            while added := more(replies):
                _send(channel, added)
                asked += added
            if len(replies) == len(asked):
                break
            replies.append(read_reply(stream, asked[len(replies)][2], channel))
        if all(code != CUT_OFF for code, _ in replies):
            self._last_success = time.monotonic()
        return replies

    def _connect(self) -> tuple[socket.socket, BinaryIO]:
        channel = socket.socket(socket.AF_INET6 if b":" in self._address[0] else socket.AF_INET)
        self._open = channel, channel.makefile("rb")
        channel.settimeout(_PATIENCE)
        channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        channel.connect(self._address)
        channel.sendall(encode_request("cookie", self._cookie))
        if read_reply(self._open[1], NOTHING)[0] != 0:
            raise cut_off("the starter refused the cookie")
        return self._open

    def close(self) -> None:
        for end in self._open or ():
            end.close()
        self._open = None
