"""Try again, with jittered back-off, until told to stop."""

from __future__ import annotations

import threading
from typing import Callable, TypeVar

T = TypeVar("T")
LONGEST_PAUSE = 10


def persist(action: Callable[[], T], stop: threading.Event) -> T:
    """Repeat `action` while it raises OSError. Once `stop` is set, its last error is raised."""
    try:
        return action()
    except OSError:
        if stop.is_set():
            raise
    import tenacity  # slow to import, and most jobs never get here

    def pause(seconds: float) -> None:
        stop.wait(seconds)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(OSError),
        wait=tenacity.wait_random_exponential(multiplier=0.25, max=LONGEST_PAUSE),
        stop=tenacity.stop_when_event_set(stop),
        sleep=pause,
        reraise=True,
    )
    return retrying(action)
