"""The messages, called *frames*, that `exec` and `shell` exchange with a command on a node.

Node 0 passes each frame on. Either side may send only a *window* of bytes ahead of what the other
has confirmed with TAKEN. So a slow reader holds up the writer, but never a frame of another kind.
"""

from __future__ import annotations

import struct

from condor_mpi.model.tuples import NamedTuple

# To the command. An empty INPUT ends its input. RESIZE has the rows and the columns.
INPUT, RESIZE, HANG_UP = 0, 3, 4
# From the command. EXIT has its exit code, and FAILED says why there is none.
STDOUT, STDERR, EXIT, FAILED = 1, 2, 5, 6
# Both ways. ALIVE goes only between the access point and node 0.
TAKEN, ALIVE = 7, 8
ALIVE_EVERY, GIVE_UP_AFTER = 2.0, 60.0
# With either of these settings, a site forbids all commands inside jobs.
SWITCHES = ("CONDOR_MPI_EXEC", "ENABLE_SSH_TO_JOB")
_HEADER = struct.Struct("!BII")


class Frame(NamedTuple):
    """Numbers in `data` are written as text."""

    kind: int
    node: int = 0
    data: bytes = b""


def encode(frame: Frame) -> bytes:
    return _HEADER.pack(frame.kind, frame.node, len(frame.data)) + frame.data


def take_all(buffer: bytearray) -> list[Frame]:
    """Remove and return the frames that are whole."""
    frames, at = [], 0
    while len(buffer) >= (start := at + _HEADER.size):
        kind, node, size = _HEADER.unpack_from(buffer, at)
        if len(buffer) < start + size:
            break
        frames.append(Frame(kind, node, bytes(buffer[start : (at := start + size)])))
    del buffer[:at]
    return frames
