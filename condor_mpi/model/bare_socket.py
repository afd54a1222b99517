"""The part of `socket` that every node needs. Type checkers see the real module.

Importing that takes a thirtieth of a node's CPU time, mostly to turn its constants into enums.
"""

from __future__ import annotations

from condor_mpi.model.hints import TYPE_CHECKING

if TYPE_CHECKING:
    from socket import *  # noqa: F403
else:
    import _socket
    import io
    from _socket import *  # noqa: F403

    class socket(_socket.socket):
        def __enter__(self):
            return self

        def __exit__(self, *error):
            self.close()

        def accept(self):
            descriptor, address = self._accept()
            return socket(self.family, self.type, self.proto, descriptor), address

        def makefile(self, mode):
            assert mode == "rb"
            return io.BufferedReader(_Reader(self))

    class _Reader(io.RawIOBase):
        def __init__(self, connection):
            self.readinto = connection.recv_into

        def readable(self):
            return True
