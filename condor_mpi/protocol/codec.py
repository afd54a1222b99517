"""Messages as bytes: two lengths, then the JSON text, then any binary fields."""

from __future__ import annotations

import struct

from condor_mpi.lean import json
from condor_mpi.model.copies import Deed
from condor_mpi.model.debug.stacks import Stack
from condor_mpi.model.errors import Problem
from condor_mpi.model.files.entries import PackedEntries
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.hints import Any
from condor_mpi.model.launch.installation import Installation
from condor_mpi.model.launch.limits import Limits
from condor_mpi.model.outcome import NodeUsage, RankEnd, Usage
from condor_mpi.protocol import messages, requests

LARGEST_FRAME = 1 << 30  # the list of a million files fits
_LENGTHS = struct.Struct("!II")
_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *vars(messages).values(), *vars(requests).values(),
        Deed, Installation, Entry, Limits, NodeUsage, Problem, RankEnd, Stack, Usage,
    )
    if isinstance(kind, type) and hasattr(kind, "_fields")
} | {"PackedEntries": PackedEntries}  # fmt: skip


def _plain(value: object, blobs: list[bytes]) -> object:
    """Return the value as JSON can hold it, and add its binary fields to `blobs`."""
    if isinstance(value, (list, tuple)):
        items = [item if isinstance(item, (str, int)) else _plain(item, blobs) for item in value]
        return items if type(value) in (list, tuple) else {type(value).__name__: items}
    if isinstance(value, PackedEntries):
        return {"PackedEntries": [len(value), _plain(value.blocks, blobs)]}
    if isinstance(value, dict):
        return {"dict": _plain(list(value.items()), blobs)}
    if isinstance(value, bytes):
        blobs.append(value)
        return {"bytes": len(value)}
    return value


def encode(message: object) -> bytes:
    blobs: list[bytes] = []
    text = json.dumps(_plain(message, blobs), separators=(",", ":")).encode()
    return b"".join((_LENGTHS.pack(len(text), sum(map(len, blobs))), text, *blobs))


def take(buffer: bytearray) -> Any:
    """Remove and return the first message, or None if it is not all there yet.

    Raises ValueError for anything that `encode` did not write.
    """
    if len(buffer) < _LENGTHS.size:
        return None
    text_size, blob_size = _LENGTHS.unpack_from(buffer)
    if text_size + blob_size > LARGEST_FRAME:
        raise ValueError("the frame is too large")
    at = _LENGTHS.size + text_size
    end = at + blob_size
    if len(buffer) < end:
        return None

    def typed(tagged: dict[str, Any]) -> object:
        nonlocal at
        [(name, value)] = tagged.items()
        if name == "bytes":
            at += value
            return bytes(buffer[at - value : at])
        return dict(value) if name == "dict" else _TYPES[name](*value)

    try:
        message = json.loads(buffer[_LENGTHS.size : at], object_hook=typed)
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("the frame holds no message") from error
    if not isinstance(message, tuple) or at != end:
        raise ValueError("the frame holds no message")
    del buffer[:end]
    return message
