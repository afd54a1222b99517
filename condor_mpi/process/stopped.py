"""Find out which system call a process group was stopped in."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from condor_mpi.process import procfs, threads

_PATIENCE = 2.0
# The numbers of open, creat, truncate, unlink and rename, in all their forms. ARM's kernel forgets
# the call before it stops a process.
_BY_MACHINE = {"x86_64": (2, 76, 77, 82, 85, 87, 257, 263, 264, 316, 437)}
CLEARING_CALLS = frozenset(b"%d" % call for call in _BY_MACHINE.get(os.uname().machine, ()))


def last_calls(leader: int) -> list[bytes] | None:
    """Blocks until the group has stopped. Returns each thread's call, or None if it runs on."""
    deadline, pause = time.monotonic() + _PATIENCE, 0.0002
    while leader and procfs.is_stopping(leader) and time.monotonic() < deadline:
        states = {task: procfs.status(task)[:1] for task in _threads_of(leader)}
        if all(state in ([b"T"], [b"t"], [b"Z"], []) for state in states.values()):
            return [procfs.read(f"{task}/syscall").partition(b" ")[0] for task in states]
        threads.sleep(pause := 2 * pause)
    return None


def _threads_of(leader: int) -> list[int]:
    found: list[int] = []
    for pid in (leader, *procfs.descendants(leader)):
        with suppress(OSError):
            found += map(int, os.listdir(f"/proc/{pid}/task") if os.getpgid(pid) == leader else ())
    return found
