"""Wait for a condition, with a deadline."""

from __future__ import annotations

import time
from collections.abc import Iterator


def polls(timeout: float, interval: float = 0.05) -> Iterator[None]:
    """Run a `for` loop's body at once, and again after each `interval` until the time is up.

    Time spent under Ctrl-Z does not count.
    """
    while True:
        started = time.monotonic()
        yield
        if timeout <= 0:
            return
        time.sleep(interval)
        timeout -= min(time.monotonic() - started, interval + 5)
