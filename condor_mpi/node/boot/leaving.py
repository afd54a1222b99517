"""The one way out of a node, and the one way of telling the user something."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from typing import NoReturn

from condor_mpi.node.context import Context
from condor_mpi.process import children


def message_bytes(text: str) -> bytes:
    """Every line starts with our name, so that ours can be told from the program's."""
    first, *rest = text.split("\n")
    lines = (f"condor-mpi: {first}\n", *(f"condor-mpi:   {line}\n" for line in rest))
    return "".join(lines).encode(errors="backslashreplace")


def tell(text: str) -> None:
    with suppress(OSError):
        os.write(2, message_bytes(text))


def leave(context: Context, exit_code: int, seal_streams: bool = False) -> NoReturn:
    """Exits without waiting for threads, which may be stuck on a home that is out of reach."""
    try:
        for _ in children.reap():
            pass
        if children.has_children():
            from condor_mpi.process import tree

            for member in tree.descendants():
                children.send(member.pid, signal.SIGKILL)
        context.clean_up()
    finally:
        try:
            context.site.seal(seal_streams)
        finally:
            os._exit(exit_code)
