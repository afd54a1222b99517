"""Threads that can be cancelled.

Python cannot interrupt a thread. So work that may take long calls `check` between its steps, and
`sleep` to pause. Both raise Cancelled once the thread's owner has given up on it.

This is built on `_thread`, as `threading` would slow every node's start and every fork.
"""

from __future__ import annotations

import _thread
import os
from collections import deque
from contextlib import suppress

from condor_mpi.model.hints import Callable

_MOST_IDLE = 4


class Cancelled(BaseException):
    """Not an Exception, so that no handler of ordinary failures swallows it."""


class _Work:
    def __init__(self, run: Callable[[], object]) -> None:
        self.run, self.is_cancelled, self.ends_thread = run, False, False
        self.pause = _thread.allocate_lock()  # held until the work is cancelled
        self.pause.acquire()

    def cancel(self) -> None:
        self.is_cancelled = True
        with suppress(RuntimeError):  # it has been cancelled before
            self.pause.release()


class _Thread:
    """A thread that waits for more work when it has finished, as starting one is costly."""

    def __init__(self) -> None:
        self.work: _Work | None = None
        self.resting = _thread.allocate_lock()
        self.resting.acquire()

    def serve(self) -> None:
        while work := self.work:
            _current.work, self.work = work, None
            work.run()
            if work.ends_thread or len(_idle) >= _MOST_IDLE:
                return
            del work, _current.work  # or what it refers to would stay in memory
            _idle.append(self)
            self.resting.acquire()


_current, _NEVER_CANCELLED = _thread._local(), _Work(lambda: None)
_idle: deque[_Thread] = deque()
os.register_at_fork(after_in_child=_idle.clear)


def start(run: Callable[[], object]) -> Callable[[], None]:
    """Call `run` on a thread of its own, and return the function that cancels it.

    On the event loop, use `Loop.in_thread` instead.
    """
    work = _Work(run)
    try:
        thread = _idle.pop()
    except IndexError:
        (thread := _Thread()).work = work
        _thread.start_new_thread(thread.serve, ())
    else:
        thread.work = work
        thread.resting.release()
    return work.cancel


def _own_work() -> _Work:
    return getattr(_current, "work", _NEVER_CANCELLED)


def end_afterwards() -> None:
    """Have the calling thread end with its present work."""
    _own_work().ends_thread = True


def sleep(seconds: float) -> None:
    check()
    _own_work().pause.acquire(timeout=max(seconds, 0))
    check()


def check() -> None:
    if _own_work().is_cancelled:
        raise Cancelled
