"""The companion's main program. It serves its inbox while a job that names it is in the queue.

Meanwhile it holds a lock, by which `submit` knows that no other companion is needed.
"""

from __future__ import annotations

import fcntl
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from condor_mpi.access.companion.inbox import Inbox
from condor_mpi.access.companion.jobs import Jobs
from condor_mpi.access.scheduling import turns
from condor_mpi.transfer.companion.client import SERVING

LOCK, QUEUED = "lock", "queued"
_BUSY, _IDLE, _BUSY_FOR = 0.002, 0.05, 3.0


def is_held(lock: IO[str]) -> bool:
    """Whether a companion holds the lock.

    The test takes a shared lock, so that another test cannot mistake it for a companion's.
    """
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(lock, fcntl.LOCK_UN)
        return False
    return True


def _serve(folder: Path, jobs: Jobs) -> None:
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
        for name in set(os.listdir(folder)) - {LOCK, turns.LOCK}:
            (folder / name).unlink(missing_ok=True)


def main(python: str, folder: Path, constraint: str) -> None:
    def leave(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        jobs.end_reviews()  # or one could defer the jobs again
        with suppress(OSError):
            turns.show_all(constraint)
        sys.exit()

    jobs = Jobs(python, folder, constraint, folder / LOCK)
    signal.signal(signal.SIGTERM, leave)
    with suppress(OSError), open(folder / LOCK, "a+") as lock:
        while True:
            fcntl.flock(lock, fcntl.LOCK_EX)  # one that has been removed may still hold it
            _serve(folder, jobs)
            # A `submit` may have seen our lock since we last asked the schedd, and so queued no
            # companion. Therefore we ask once more after unlocking.
            fcntl.flock(lock, fcntl.LOCK_UN)
            if not jobs.remain():
                return


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
