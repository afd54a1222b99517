"""Find and kill a pool's processes.

They are known by descent, or by a mark in their environment once their parents are gone; never by
name, since other HTCondors run on the same machine.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from condor_mpi.pool.waiting import polls

MARK = "CONDOR_MPI_MEMBER_OF"
"""Set to the pool's folder for its keeper and its daemons. A user's shell never has it."""
_KILL_TIMEOUT = 10


def marked(folder: Path) -> list[psutil.Process]:
    """Return the processes that carry the mark of the pool in `folder`, and their descendants."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARK) == str(folder):
                found.update([process, *process.children(recursive=True)])
    return list(found)


def kill_all(find: Callable[[], list[psutil.Process]]) -> list[int]:
    """Kill all that `find` returns, again and again as they may fork. Return survivors' IDs."""
    known: set[psutil.Process] = set()
    for _ in polls(_KILL_TIMEOUT, interval=0.02):
        known = {process for process in known.union(find()) if _is_alive(process)}
        if not known:
            break
        for process in known:
            with suppress(psutil.Error):
                process.kill()
    return sorted(process.pid for process in known)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
