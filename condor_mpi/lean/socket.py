"""`socket`, with plain numbers in place of enums."""

from __future__ import annotations

import _socket
import io
from _socket import *  # noqa: F403

from condor_mpi.lean.real import attributes_of

__getattr__ = attributes_of("socket")


class socket(_socket.socket):  # type: ignore[no-redef]
    def __enter__(self) -> socket:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def accept(self) -> tuple[socket, object]:
        descriptor, address = self._accept()  # type: ignore[attr-defined]
        return socket(self.family, self.type, self.proto, descriptor), address

    def makefile(self, mode: str) -> io.BufferedReader:
        assert mode == "rb"
        return io.BufferedReader(_Reader(self))


class _Reader(io.RawIOBase):
    def __init__(self, connection: socket) -> None:
        self.readinto = connection.recv_into  # type: ignore[method-assign]

    def readable(self) -> bool:
        return True
