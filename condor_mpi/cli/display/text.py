"""Plain text for any command: notes, JSON, tables and times."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from typing import Any, TextIO


def note(text: str) -> None:
    print(f"condor-mpi: {text}", file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    import dataclasses
    import json

    print(json.dumps(value, default=dataclasses.asdict, indent=2))


def print_table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print plain columns, which are never cut or wrapped, so that grep and awk can read them."""
    lines = [[str(cell) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    for line in lines:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip())


def printable(text: str) -> str:
    """Escape control characters, so that text from a job cannot send commands to the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def decorated(stream: TextIO) -> bool:
    """Whether to use colour and animation on this stream."""
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
