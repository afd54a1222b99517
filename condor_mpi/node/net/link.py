"""The connection between node 0 and another node.

Both ends prove that they hold the attempt's secret before anything else is read. Until then the
caller is a *stranger*. A stranger gets only a fixed few bytes and a short time, and so can disturb
nothing.
"""

from __future__ import annotations

import errno
import os
from _operator import _compare_digest  # as in `hmac`, which would load OpenSSL
from contextlib import suppress
from itertools import islice

from condor_mpi.lean import socket
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files import hashing
from condor_mpi.model.hints import Any, Callable
from condor_mpi.node.loop import Loop
from condor_mpi.node.net.sockets import Channel, family_of
from condor_mpi.protocol import codec

_SIZE = 32  # of a challenge, and of a proof
_HANDSHAKE_SECONDS = 30
_MOST_STRANGERS = 256
_OTHER_FILES = 128


def _proof(secret: bytes, role: bytes, challenges: bytes) -> bytes:
    return hashing.hmac(secret, role + challenges)


class Link:
    """Carries messages once the other end has proved itself. Any bytes from it call `on_life`."""

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        on_message: Callable[[Any], object],
        on_close: Callable[[], object],
        on_life: Callable[[], object],
    ) -> None:
        self._on_message, self._on_close, self._on_life = on_message, on_close, on_life
        self._loop, self._heard = loop, loop.now()
        self._received = bytearray()
        self._channel = Channel(loop, connection, self._take, on_close)

    def send(self, message: object) -> None:
        self._channel.write(codec.encode(message))

    def close(self) -> None:
        self._channel.close()

    def silence(self) -> float:
        """Seconds since anything arrived, or 0 if the link is closed."""
        return self._loop.now() - self._heard if self._channel.open else 0

    def _take(self, data: bytes) -> None:
        self._heard = self._loop.now()
        self._on_life()
        self._received += data
        while self._channel.open:
            try:
                message = codec.take(self._received)
            except ValueError:
                self.close()
                self._on_close()
                return
            if message is None:
                return
            self._on_message(message)


def check_room(nodes: int, most_files: int) -> None:
    """Refuse a job for which node 0 may not open enough files.

    If it ran out of descriptors later, it could neither admit the other nodes nor say why.
    """
    if (needed := nodes + _MOST_STRANGERS + _OTHER_FILES) > most_files:
        raise CondorMpiError(
            f"a job of {nodes} nodes needs {needed} open files, and may have only {most_files}.",
            next_step="ask the administrator to raise the hard limit (`ulimit -Hn`) of HTCondor's "
            "daemons on the execute hosts.",
        )


class Listener:
    """Hands `on_member` each connection that knows the secret."""

    def __init__(
        self,
        loop: Loop,
        listener: socket.socket,
        expected: int,
        on_member: Callable[[socket.socket], object],
    ) -> None:
        self._loop, self._listener, self._on_member = loop, listener, on_member
        self._room = expected + _MOST_STRANGERS
        self._unproven: dict[socket.socket, float] = {}  # the oldest first
        self.secret = os.urandom(_SIZE)
        listener.setblocking(False)
        listener.listen(self._room)
        loop.watch(listener.fileno(), self._accept)

    def close(self) -> None:
        if self._listener.fileno() >= 0:
            for connection in (*self._unproven, self._listener):
                self._forget(connection).close()

    def _forget(self, connection: socket.socket) -> socket.socket:
        self._unproven.pop(connection, None)
        self._loop.watch(connection.fileno(), None)
        return connection

    def _accept(self) -> None:
        for oldest, since in list(islice(self._unproven.items(), 2)):
            if len(self._unproven) >= self._room or self._loop.now() - since > _HANDSHAKE_SECONDS:
                self._forget(oldest).close()
        with suppress(OSError):
            connection, _ = self._listener.accept()
            connection.setblocking(False)
            challenge, answer = os.urandom(_SIZE), bytearray()
            self._unproven[connection] = self._loop.now()
            self._loop.watch(
                connection.fileno(), lambda: self._check(connection, challenge, answer)
            )
            connection.send(challenge)

    def _check(self, connection: socket.socket, challenge: bytes, answer: bytearray) -> None:
        with suppress(OSError):
            answer += (more := connection.recv(2 * _SIZE - len(answer)))
            if more and len(answer) < 2 * _SIZE:
                return
            challenges = challenge + answer[:_SIZE]
            if _compare_digest(answer[_SIZE:], _proof(self.secret, b"worker", challenges)):
                connection.send(_proof(self.secret, b"head", challenges))
                self._room = max(self._room - 1, _MOST_STRANGERS)
                self._on_member(self._forget(connection))
                return
        self._forget(connection).close()


def dial(address: str, port: int, secret: bytes, timeout: float) -> socket.socket:
    """Connect to node 0, and exchange proofs of the secret. Blocks."""
    connection = socket.socket(family_of(address))
    try:
        connection.settimeout(timeout)
        connection.connect((address.encode(), port))
        connection.settimeout(_HANDSHAKE_SECONDS)
        challenges = _receive(connection) + os.urandom(_SIZE)
        connection.sendall(challenges[_SIZE:] + _proof(secret, b"worker", challenges))
        if not _compare_digest(_receive(connection), _proof(secret, b"head", challenges)):
            raise OSError(errno.EACCES, "What answers there is not this job's node 0")
    except OSError:
        connection.close()
        raise
    return connection


def _receive(connection: socket.socket) -> bytes:
    data = b""
    while len(data) < _SIZE:
        if not (more := connection.recv(_SIZE - len(data))):
            raise OSError(errno.ECONNRESET, "The connection was closed during the handshake")
        data += more
    return data
