"""Recognise MPI_Finalize and MPI_Abort in what an Open MPI rank says to its daemon.

A message is a header of 16 bytes with the body's length, then a command and its fields, each after
a count of 1. PMIx 3 writes numbers in four bytes, and later versions in as few as they need.
Anything else is ignored, which leaves the rank's exit code as the only evidence.
"""

from __future__ import annotations

import re
import sys

_HEADER, _LENGTH = 16, slice(8, 12)
_ENOUGH = 16  # of a body
_FINALIZE = (b"\0\0\0\1\5", b"\2\5")
_ABORT = re.compile(b"(?s)\0\0\0\1\1\0\0\0\1...(.)|\2\1\2([\x80-\xff]{0,4}[\0-\x7f])")


class Conversation:
    """One connection, in pieces of any size."""

    def __init__(self) -> None:
        self.finalized = False
        self.abort_code: int | None = None
        self._greeted = False
        self._unread = bytearray()

    def feed(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while len(unread) >= _HEADER:
            length = int.from_bytes(unread[_LENGTH], "big" if self._greeted else sys.byteorder)
            if len(unread) < _HEADER + length:
                return
            if self._greeted:
                self._read(bytes(unread[_HEADER : _HEADER + min(length, _ENOUGH)]))
            self._greeted = True
            del unread[: _HEADER + length]

    def _read(self, body: bytes) -> None:
        if body in _FINALIZE:
            self.finalized = True
        elif abort := _ABORT.match(body):
            self.abort_code = abort[1][0] if abort[1] else _flexible(abort[2]) & 0xFF


def _flexible(data: bytes) -> int:
    """Seven bits a byte, the lowest first; the very lowest is the sign."""
    number = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data))
    return ~(number >> 1) if number & 1 else number >> 1
