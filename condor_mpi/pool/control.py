"""Reach a pool's keeper through the named pipe in the pool's folder.

The *keeper* is the parent process of the pool's daemons; see `keeper.py`. The pipe has a reader
exactly as long as the keeper lives. So, unlike a file with a process ID, it cannot go stale, and a
request to stop cannot reach another process that got the same ID.
"""

from __future__ import annotations

import errno
import os
import select
from contextlib import suppress
from pathlib import Path

from condor_mpi.pool.waiting import polls

_NAME = "control"


def create(folder: Path) -> int:
    """Make the pipe and return the keeper's end, which is readable once it should stop."""
    os.mkfifo(folder / _NAME, 0o600)
    return os.open(folder / _NAME, os.O_RDWR)


def is_kept(folder: Path) -> bool:
    """Whether the keeper of the pool in `folder` is alive."""
    pipe = _connect(folder)
    if pipe is not None:
        os.close(pipe)
    return pipe is not None


def dismiss(folder: Path, timeout: float) -> None:
    """Ask the keeper, if there is one, to stop the pool, and wait for it to leave."""
    pipe = _connect(folder)
    if pipe is None:
        return
    try:
        with suppress(BrokenPipeError):
            os.write(pipe, b"stop\n")
        reader_gone = select.poll()
        reader_gone.register(pipe, select.POLLERR)
        for _ in polls(timeout, interval=0.02):
            if reader_gone.poll(0):
                return
    finally:
        os.close(pipe)


def _connect(folder: Path) -> int | None:
    try:
        return os.open(folder / _NAME, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENXIO):
            return None
        raise
