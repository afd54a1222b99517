"""Find out which system call a process group was stopped in."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from condor_mpi.process import procfs, threads

_FOR_THE_SIGNAL, _FOR_ALL_TO_STOP = 0.5, 5.0
# ARM's kernel forgets the call before it stops a process.
_KNOWN = os.uname().machine == "x86_64"
RESIZING_CALLS = frozenset(b"%d" % call for call in (76, 77) * _KNOWN)  # truncate and ftruncate
# Also open, creat, unlink and rename, in all their forms.
CLEARING_CALLS = RESIZING_CALLS | {
    b"%d" % n for n in (2, 82, 85, 87, 257, 263, 264, 316, 437) * _KNOWN
}


def last_calls(leader: int) -> list[bytes] | None:
    """Wait until the group has stopped, and return each thread's system call. None if it runs on.

    The wait is needed because the kernel reports an inotify event before it sends the stop signal.
    """
    began, pause = time.monotonic(), 0.0001
    while procfs.status(leader)[:1] not in ([b"Z"], []):
        states = {thread: procfs.status(thread)[:1] for thread in _threads_of(leader)}
        if all(state in ([b"T"], [b"t"], [b"Z"], []) for state in states.values()):
            return [procfs.read(f"{thread}/syscall").partition(b" ")[0] for thread in states]
        patience = _FOR_ALL_TO_STOP if procfs.is_stopping(leader) else _FOR_THE_SIGNAL
        if time.monotonic() > began + patience:
            break
        threads.sleep(pause := min(2 * pause, 0.02))
    return None


def _threads_of(leader: int) -> list[int]:
    found: list[int] = []
    for pid in (leader, *procfs.descendants(leader)):
        with suppress(OSError):
            found += procfs.threads_of(pid) if os.getpgid(pid) == leader else ()
    return found
