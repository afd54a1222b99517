"""Threads that can be cancelled.

Python cannot interrupt a thread. So work that may take long calls `check` between its steps, and
`sleep` to pause. Both raise Cancelled once the thread's owner has given up on it.
"""

from __future__ import annotations

import _thread
import threading

from condor_mpi.model.hints import Callable


class Cancelled(BaseException):
    """Not an Exception, so that no handler of ordinary failures swallows it."""


_current, _NEVER = threading.local(), threading.Event()


def start(work: Callable[[], object]) -> Callable[[], None]:
    """Run `work` on a new thread, and return the function that cancels it.

    On the event loop, use `Loop.in_thread` instead.
    """
    cancelled = threading.Event()

    def run() -> None:
        _current.cancelled = cancelled
        work()

    _thread.start_new_thread(run, ())  # `threading.Thread` would wait until it runs
    return cancelled.set


def sleep(seconds: float) -> None:
    if getattr(_current, "cancelled", _NEVER).wait(seconds):
        raise Cancelled


def check() -> None:
    if getattr(_current, "cancelled", _NEVER).is_set():
        raise Cancelled
