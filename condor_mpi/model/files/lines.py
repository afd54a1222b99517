"""Append-only files of one JSON object a line: events, ledger, contact file and commands."""

from __future__ import annotations

from condor_mpi.lean import json
from condor_mpi.model.hints import Any

FORMAT = 1
Line = dict[str, Any]


def encode_line(event: str, **fields: object) -> bytes:
    return json.dumps({"format": FORMAT, "event": event, **fields}).encode() + b"\n"


def decode_lines(data: bytes) -> list[Line]:
    """The whole lines. One that a full disk or a crash cut short is skipped."""
    lines = []
    for text in filter(None, data.split(b"\n")[:-1]):
        try:
            line = json.loads(text)
        except (ValueError, RecursionError):
            continue
        if isinstance(line, dict) and isinstance(line.get("event"), str):
            lines.append(line)
    return lines
