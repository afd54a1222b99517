"""Wait for a condition, with a deadline."""

from __future__ import annotations

import time
from collections.abc import Callable


def wait_until(condition: Callable[[], object], timeout: float, interval: float = 0.05) -> bool:
    """Return whether `condition` became true in time. Time spent under Ctrl-Z does not count."""
    while True:
        started = time.monotonic()
        if condition():
            return True
        if timeout <= 0:
            return False
        time.sleep(interval)
        timeout -= min(time.monotonic() - started, interval + 5)
