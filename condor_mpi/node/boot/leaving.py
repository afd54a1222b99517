"""How every node exits, and how it prints a message for the user.

Before it exits, a node *seals* its sandbox, so that HTCondor sends none of its files back. With
`seal_streams`, the node's stdout and stderr are withheld too.
"""

from __future__ import annotations

import os
from contextlib import suppress

from condor_mpi.batch.site import Site
from condor_mpi.lean import signal
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.hints import NoReturn
from condor_mpi.node.scratch import Scratch
from condor_mpi.process import children


class Leave(BaseException):
    """Ends the event loop. Its arguments are the exit code, and whether to seal the streams."""


def end_loop(exit_code: int, seal_streams: bool = False) -> NoReturn:
    raise Leave(exit_code, seal_streams)


def message_bytes(text: str) -> bytes:
    """Start each line with `condor-mpi:`, so that it can be told from the program's output."""
    first, *rest = text.split("\n")
    lines = (f"condor-mpi: {first}\n", *(f"condor-mpi:   {line}\n" for line in rest))
    return "".join(lines).encode(errors="backslashreplace")


def tell(text: str) -> None:
    with suppress(OSError):
        os.write(2, message_bytes(text))


def leave(site: Site, scratch: Scratch, exit_code: int, seal_streams: bool) -> NoReturn:
    """Kill what still runs, remove our temporary files, seal the sandbox and exit.

    Threads are not waited for, since they may be stuck in a call to the access point.
    """
    try:
        for _ in children.reap():
            pass
        if children.has_children():
            from condor_mpi.process import tree

            for member in tree.descendants():
                children.send(member.pid, signal.SIGKILL)
        scratch.remove()
    finally:
        try:
            site.seal(seal_streams)
        except CondorMpiError as error:
            tell(f"on node {site.node}, {error}")
            exit_code = exit_code or error.exit_code
        finally:
            os._exit(exit_code)
