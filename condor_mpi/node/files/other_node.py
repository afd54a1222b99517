"""Another node's files, as the source of a transfer."""

from __future__ import annotations

import errno
import os

from condor_mpi.model.hints import Callable
from condor_mpi.protocol.messages import Fetch, Relayed

AskHead = Callable[[Fetch], Relayed]


class OtherNode:
    """Reads the files piece by piece, by asking node 0 for each piece."""

    def __init__(self, node: int, ask_head: AskHead) -> None:
        self._node, self._ask_head = node, ask_head

    def open(self, path: str, flags: str) -> _File:
        return _File(self._node, path, self._ask_head)


class _File:
    def __init__(self, node: int, path: str, ask_head: AskHead) -> None:
        self._node, self._path, self._ask_head, self._offset = node, path, ask_head, 0

    def read(self, size: int) -> bytes:
        code, data = self._ask_head(Fetch(self._node, self._path, self._offset, size))
        if code:  # the file or its node is gone, and no waiting brings either back
            raise OSError(errno.ENOENT, os.fsdecode(data) or "node 0 is lost")
        self._offset += len(data)
        return data

    def seek(self, offset: int) -> None:
        self._offset += offset

    def close(self) -> None:
        """There is nothing to close, as the other node opens the file anew for each read."""
