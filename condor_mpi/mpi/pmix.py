"""Recognise MPI_Finalize, MPI_Abort and MPI_Comm_spawn in what an Open MPI rank says to its daemon.

That protocol is PMIx. A message starts with a header of 16 bytes, which holds the body's length.
The body is a command and its fields, each preceded by a count of 1. PMIx 3 writes numbers in four
bytes, and later versions in as few as they need.
Anything else is ignored, which leaves the rank's exit code as the only evidence.
"""

from __future__ import annotations

import sys

from condor_mpi.lean import re

_HEADER, _TAG, _LENGTH = 16, slice(4, 8), slice(8, 12)
_ENOUGH = 16  # how many bytes of a body are examined
_FINALIZE = (b"\0\0\0\1\5", b"\2\5")
_SPAWN = (b"\0\0\0\1\x09", b"\2\x09")
# These are only as PMIx 4 and later write them.
_CONNECT, _FENCE, _LOOKUP, _SUCCESS = b"\2\x0a", b"\2\3", b"\2\7", b"\2\0"
_WAIT, _NO_MEANING = b"pmix.wait\0", b"pmix.none\0"  # its value is not looked at
_ABORT_STARTS = (b"\0\0\0\1\1", b"\2\1\2")
_ABORT = b"(?s)\0\0\0\1\1\0\0\0\1...(.)|\2\1\2([\x80-\xff]{0,4}[\0-\x7f])"


class Conversation:
    """Follows what a rank sends on one connection. The bytes may come in pieces of any size."""

    def __init__(self) -> None:
        self.admitted = False  # the rank went on after its greeting, so the daemon accepted it
        self.finalized = False
        self.abort_code: int | None = None
        self._greeted = False
        self._unread = bytearray()

    def feed(self, data: bytes) -> list[tuple[bytes, bool]]:
        """Returns the messages that are now whole, each with whether it asks to spawn."""
        unread, whole = self._unread, list[tuple[bytes, bool]]()
        unread += data
        while len(unread) >= _HEADER:
            length = int.from_bytes(unread[_LENGTH], "big" if self._greeted else sys.byteorder)
            if len(unread) < _HEADER + length:
                break
            if self._greeted:
                self.admitted = True
                self._read(bytes(unread[_HEADER : _HEADER + min(length, _ENOUGH)]))
            message = bytes(unread[: _HEADER + length])
            whole.append((message, self._greeted and message.startswith(_SPAWN, _HEADER)))
            self._greeted = True
            del unread[: _HEADER + length]
        return whole

    def _read(self, body: bytes) -> None:
        if body in _FINALIZE:
            self.finalized = True
        elif body.startswith(_ABORT_STARTS) and (abort := re.match(_ABORT, body)):
            self.abort_code = abort[1][0] if abort[1] else _flexible(abort[2]) & 0xFF


def connect_as_fence(message: bytes) -> bytes:
    """Rewrite a request to connect as a fence. Returns b"" for any other message.

    Open MPI 5's daemons damage their memory when they connect processes on several nodes. A fence
    has the same fields, and the processes then fetch each other's addresses when needed.
    """
    fence = message[:_HEADER] + _FENCE + message[_HEADER + len(_CONNECT) :]
    return fence if message.startswith(_CONNECT, _HEADER) else b""


def lookup_without_waiting(message: bytes) -> bytes:
    """Rewrite a lookup that waits as one that does not. Returns b"" for any other message.

    Open MPI 5 never answers a waiting lookup if another node then publishes the name.
    """
    waits = message.startswith(_LOOKUP, _HEADER) and _WAIT in message
    return message.replace(_WAIT, _NO_MEANING) if waits else b""


def is_refusal(reply: bytes, request: bytes) -> bool:
    """Whether `reply` is a whole answer to `request`, and reports a failure."""
    whole = len(reply) == _HEADER + int.from_bytes(reply[_LENGTH], "big")
    return whole and reply[_TAG] == request[_TAG] and not reply.startswith(_SUCCESS, _HEADER)


def _flexible(data: bytes) -> int:
    """Decode a number with seven bits a byte, the lowest first. The very lowest bit is the sign."""
    number = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data))
    return ~(number >> 1) if number & 1 else number >> 1
