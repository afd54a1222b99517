"""Try again, with jittered back-off, until the thread is cancelled."""

from __future__ import annotations

from contextlib import suppress

from condor_mpi.model.hints import Callable, TypeVar
from condor_mpi.process import threads

T = TypeVar("T")
LONGEST_PAUSE = 10


def persist(action: Callable[[], T]) -> T:
    """Repeat `action` while it raises OSError."""
    with suppress(OSError):
        return action()
    threads.check()
    import tenacity  # slow to import, and most jobs never get here

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(OSError),
        wait=tenacity.wait_random_exponential(multiplier=0.25, max=LONGEST_PAUSE),
        sleep=threads.sleep,
    )
    return retrying(action)
