"""The companion's life: it serves its inbox for as long as a job that names it is in the queue.

It holds a lock meanwhile, by which `submit` knows that no other companion is needed.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from condor_mpi.access.companion.inbox import Inbox
from condor_mpi.transfer.companion.client import SERVING

LOCK, QUEUED = "lock", "queued"
_BUSY, _IDLE, _BUSY_FOR = 0.002, 0.05, 3.0
_LOG_CHECK, _LONGEST_REST, _RARELY = 0.2, 10.0, 60.0
_MOST_FAILURES = 5


def is_held(lock: IO[str]) -> bool:
    """A shared lock is enough to tell, and cannot be taken for a companion's."""
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(lock, fcntl.LOCK_UN)
        return False
    return True


def _take(lock: IO[str]) -> bool:
    """Returns False if another companion has the lock."""
    while not is_held(lock):
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(_BUSY)
    return False


class _Jobs:
    """The jobs that name this companion. `query` is a command that prints their ads as JSON."""

    def __init__(self, query: list[str]) -> None:
        self._query, self._failures = query, 0
        self._logs: list[str] = []

    def remain(self) -> bool:
        """A schedd that keeps failing to answer counts as an empty one."""
        try:
            said = subprocess.run(self._query, capture_output=True, check=True, timeout=_RARELY)
            ads = json.loads(os.fsdecode(said.stdout).strip() or "[]")
        except (OSError, ValueError, subprocess.SubprocessError):
            self._failures += 1
            return self._failures < _MOST_FAILURES
        self._failures = 0
        self._logs = [os.path.join(ad.get("Iwd", ""), ad.get("UserLog", "")) for ad in ads]
        return bool(ads)

    def _state(self) -> int | None:
        """All must end before we may, so it is enough to watch one job's log."""
        with suppress(OSError, IndexError):
            return os.stat(self._logs[0]).st_size
        return None

    def await_end(self) -> None:
        """The schedd is asked soon after the log has changed, and then less and less often."""
        pause, state = _LOG_CHECK, None
        while True:
            began = time.monotonic()
            if not self.remain():
                return
            asked = time.monotonic()
            time.sleep(min(5 * (asked - began), _LONGEST_REST))  # a busy schedd is spared
            while (now := self._state()) == state and time.monotonic() - asked < pause:
                time.sleep(_LOG_CHECK)
            pause, state = min(2 * pause, _RARELY) if now == state else _LOG_CHECK, now


def _serve(folder: Path, jobs: _Jobs) -> None:
    watch = threading.Thread(target=jobs.await_end, daemon=True)
    inbox, busy_until = Inbox(folder), 0.0
    watch.start()
    try:
        (folder / QUEUED).unlink(missing_ok=True)
        (folder / SERVING).touch()
        while watch.is_alive():
            if inbox.attend():
                busy_until = time.monotonic() + _BUSY_FOR
            time.sleep(_BUSY if time.monotonic() < busy_until else _IDLE)
    finally:
        for name in set(os.listdir(folder)) - {LOCK}:
            (folder / name).unlink(missing_ok=True)


def main(folder: Path, query: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    jobs = _Jobs(query)
    with suppress(OSError), open(folder / LOCK, "a+") as lock:
        while _take(lock):
            _serve(folder, jobs)
            # A job that was queued after our last look has seen the lock, and counts on us.
            fcntl.flock(lock, fcntl.LOCK_UN)
            if not jobs.remain():
                return


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
