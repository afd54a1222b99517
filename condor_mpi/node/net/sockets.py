"""Helpers for binding sockets, and for using them without blocking the event loop."""

from __future__ import annotations

import errno
import os

from condor_mpi.lean import socket
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.hints import Callable
from condor_mpi.node.loop import Loop

_MOST_AT_ONCE = 1 << 18
_ROOM_FOR_CREDENTIALS = socket.CMSG_SPACE(12)  # a process, a user and a group


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Channel:
    """A socket on the loop that never blocks. `on_close` is called when the other end goes."""

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        on_data: Callable[[bytes], object],
        on_close: Callable[[], object],
    ) -> None:
        self._loop, self._socket = loop, connection
        self._on_data, self._on_close = on_data, on_close
        self._unsent = bytearray()
        self.open = True
        self.sender = 0  # the process that wrote the last data, if the socket has SO_PASSCRED
        connection.setblocking(False)
        self._is_tcp = connection.family != socket.AF_UNIX
        if self._is_tcp:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        loop.watch(connection.fileno(), self.read)

    def write(self, data: bytes) -> None:
        if self.open:
            idle = not self._unsent
            self._unsent += data
            if idle:
                self._flush(watching=False)

    def _flush(self, watching: bool = True) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # `read` meets the same error, after the data that came before it
            self._unsent.clear()
        if bool(self._unsent) != watching:
            self._loop.watch(
                self._socket.fileno(), self.read, self._flush if self._unsent else None
            )

    def read(self) -> bool:
        """Pass on what has arrived. Returns whether there was anything."""
        try:
            data = self._receive() if self.open else b""
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if data:
            # PMIx holds a message back until its last one is acknowledged, which can take 40 ms.
            if self._is_tcp:
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            self._on_data(data)
        elif self.open:
            self.close()
            self._on_close()
        return bool(data)

    def _receive(self) -> bytes:
        if self._is_tcp:
            return self._socket.recv(_MOST_AT_ONCE)
        data, extras, _, _ = self._socket.recvmsg(_MOST_AT_ONCE, _ROOM_FOR_CREDENTIALS)
        for _, kind, credentials in extras:
            if kind == socket.SCM_CREDENTIALS:
                self.sender = memoryview(credentials).cast("i")[0]
        return data

    def close(self) -> None:
        if self.open:
            self.open = False
            self._loop.watch(self._socket.fileno(), None)
            self._socket.close()


def keep_alive(connection: socket.socket) -> None:
    """Have the kernel probe the other end. A stopped process's host answers; a dead one cannot."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
        connection.setsockopt(socket.IPPROTO_TCP, option, 10)


def bind(address: str, ports: tuple[int, int] | None) -> socket.socket:
    """Bind a socket to the highest free port in the range, as the MPI takes the lowest first."""
    for port in range(ports[1], ports[0] - 1, -1) if ports else (0,):
        listener = socket.socket(family_of(address))
        try:
            listener.bind((address.encode(), port))
        except OSError as error:
            listener.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            return listener
    raise OSError(errno.EADDRINUSE, "No port is free (--port-range)")


def bind_in(listener: socket.socket, folder: str, name: str) -> None:
    """Bind a Unix socket in `folder`, whose path may exceed the 107 bytes that an address holds."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{descriptor}/{name}")
    except OSError as error:
        raise CondorMpiError(f"cannot make a socket in {folder}: {error.strerror}") from error
    finally:
        os.close(descriptor)
