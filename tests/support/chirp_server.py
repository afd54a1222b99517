"""A stand-in for the starter's chirp service, which can fail at any byte. It serves one folder."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import socket
import threading
from pathlib import Path

from condor_mpi.chirp.client import Chirp
from condor_mpi.chirp.wire import Connection

_CODES = {errno.ENOENT: -3, errno.EEXIST: -4, errno.ENOSPC: -6, errno.EISDIR: -13, errno.EIO: -127}
_FLAGS = {
    "r": 0,
    "w": os.O_WRONLY,
    "a": os.O_APPEND,
    "c": os.O_CREAT,
    "t": os.O_TRUNC,
    "x": os.O_EXCL,
}


def split_request(line: bytes) -> list[bytes]:
    """Split a line as the starter's `sscanf_chirp` does."""
    words = re.findall(rb"(?s)(?:\\.|[^\s\\])+", line)
    return [re.sub(rb"(?s)\\(.)", rb"\1", word) for word in words]


class Starter:
    """After each count of bytes in `faults`, a write or a read fails: "full", "cut" or "drop"."""

    def __init__(self, folder: Path, faults: dict[int, str] | None = None) -> None:
        self.folder, self._faults = folder, dict(faults or {})
        self.stored = self.loaded = 0
        self.cut_off = False
        self.commands: list[str] = []
        self._files: list[int] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.connection = Connection(*self._listener.getsockname(), "secret")
        self.chirp = Chirp(self.connection.exchange, str(folder))
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> Starter:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.connection.close()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        for descriptor in self._files:
            os.close(descriptor)

    def _serve(self) -> None:
        with contextlib.suppress(OSError):
            while channel := self._listener.accept()[0]:
                channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with contextlib.suppress(EOFError), channel, channel.makefile("rb") as self._input:
                    self._send = channel.sendall
                    for line in self._input:
                        self._send(self._reply(*map(os.fsdecode, split_request(line[:-1]))))

    def _reply(self, command: str, *words: str) -> bytes:
        self.commands.append(command)
        payload = self._input.read(int(words[1])) if command == "write" else b""
        if self.cut_off and command != "cookie":
            return b"-17\n"
        try:
            if command == "write":
                return b"%d\n" % self._store(int(words[0]), payload)
            return self._obey(command, *words) or b"0\n"
        except OSError as error:
            return b"%d\n" % (-17 if error.errno == errno.ENOTCONN else _CODES[error.errno])

    def _obey(self, command: str, first: str, *words: str) -> bytes | None:
        path = self.folder / first
        if command == "open":
            self._files.append(os.open(path, sum(map(_FLAGS.get, words[0])), int(words[1])))
            return b"%d\n%b" % (self._files[-1], _stat_line(path))
        if command == "read":
            return self._load(int(first), int(words[0]))
        if command == "lseek":  # the starter cuts the position to 32 bits
            position = os.lseek(int(first), int(words[0]), int(words[1])) % (1 << 32)
            return b"%d\n" % (position if position < 1 << 31 else -17)
        if command == "lstat":
            return b"0\n" + _stat_line(path)
        if command == "fstat":
            return b"0\n" + _stat_line(Path(os.readlink(f"/proc/self/fd/{first}")))
        if command == "close":
            self._files.remove(int(first))
            os.close(int(first))
        elif command == "utime":
            os.utime(path, tuple(map(int, words)))
        elif command in ("mkdir", "chmod"):
            getattr(os, command)(path, int(words[0]))
        elif command in ("rename", "link"):
            getattr(os, command)(path, self.folder / words[0])
        elif command == "unlink":
            os.unlink(path)
        return None

    def _load(self, descriptor: int, size: int) -> bytes:
        if (at := min(self._faults, default=float("inf"))) <= self.loaded:
            self._fail(at, errno.EIO)
        data = os.read(descriptor, min(size, at - self.loaded))
        self.loaded += len(data)
        return b"%d\n%b" % (len(data), data)

    def _store(self, descriptor: int, data: bytes) -> int:
        at = min(self._faults, default=float("inf"))
        self.stored += os.write(descriptor, data[: min(len(data), at - self.stored)])
        if self.stored >= at:
            self._fail(at, errno.ENOSPC)
        return len(data)

    def _fail(self, at: int, if_full: int) -> None:
        fault = self._faults.pop(at)
        if fault == "drop":
            raise EOFError
        raise OSError(if_full if fault == "full" else errno.ENOTCONN, fault)


def _stat_line(path: Path) -> bytes:
    found = os.lstat(path)
    fields = (found.st_dev, found.st_ino, found.st_mode, 1, 0, 0, 0, found.st_size, 0, 0, 0)
    return b"%d " * 11 % fields + b"%d 0\n" % found.st_mtime
