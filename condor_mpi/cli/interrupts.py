"""Turn signals into exceptions, but never while HTCondor's Python bindings are running.

Their compiled part calls Python code without checking for errors, and crashes after an exception.
So a signal that arrives there is sent again a moment later.
"""

from __future__ import annotations

import signal
import threading
from functools import partial
from types import FrameType
from typing import Callable

from condor_mpi.model.errors import CondorMpiError

_BINDINGS = ("htcondor2", "classad2")
_AGAIN_IN = 0.005


def _is_in_bindings(frame: FrameType | None) -> bool:
    while frame and not frame.f_globals.get("__name__", "").startswith(_BINDINGS):
        frame = frame.f_back
    return frame is not None


def raise_on(number: int, make_error: Callable[[], BaseException]) -> None:
    """Make the signal raise an error, unless it is ignored (nohup) or already has a handler."""

    def handle(_number: int, frame: FrameType | None) -> None:
        if not _is_in_bindings(frame):
            raise make_error()
        again = threading.Timer(_AGAIN_IN, signal.pthread_kill, (threading.get_ident(), number))
        again.daemon = True
        again.start()

    if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
        signal.signal(number, handle)


def unwind_on_termination() -> None:
    """Make SIGTERM and SIGHUP clean up as Ctrl-C does, unless they are ignored (nohup)."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        error = partial(CondorMpiError, f"stopped by {number.name}.", 128 + number)
        raise_on(number, error)
