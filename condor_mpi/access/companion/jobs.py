"""Follow the jobs that name this companion, and run `scheduling/review.py` when that is due."""

from __future__ import annotations

import json
import os
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from condor_mpi.access.scheduling import due
from condor_mpi.access.study.attributes import TASK_LOG

_LOG_CHECK, _LONGEST_REST, _RARELY = 0.2, 10.0, 60.0
_MOST_FAILURES, _MOST_LOGS = 5, 100
_LONGEST_REVIEW = 180
_REVIEW = "condor_mpi.access.scheduling.review"


class Jobs:
    """The jobs that `constraint` selects. `submit` touches the file `news` when it queues one."""

    def __init__(self, python: str, folder: Path, constraint: str, news: Path) -> None:
        self._review = [python, "-m", _REVIEW, str(folder), constraint]
        self._constraint, self._news = constraint, news
        self._ads: list[due.Ad] = []
        self._failures, self._reviews = 0, due.DueReviews()
        self._reviewing = threading.Lock()

    def remain(self) -> bool:
        """Ask the schedd whether any job is left. If it keeps failing, assume that none is."""
        attributes = ",".join(("Iwd", "UserLog", TASK_LOG, *due.ATTRIBUTES))
        query = ["condor_q", "-json", "-attributes", attributes, "-constraint", self._constraint]
        try:
            said = subprocess.run(query, capture_output=True, check=True, timeout=_RARELY)
            self._ads = json.loads(os.fsdecode(said.stdout).strip() or "[]")
        except (OSError, ValueError, subprocess.SubprocessError):
            self._failures += 1
            return self._failures < _MOST_FAILURES
        self._failures = 0
        return bool(self._ads)

    def _review_if_due(self) -> None:
        if (restarted := self._reviews.check(self._ads, time.time())) is not None:
            # Jobs start without a review too.
            with self._reviewing, suppress(OSError, subprocess.SubprocessError):
                subprocess.run([*self._review, *restarted], timeout=_LONGEST_REVIEW)

    def end_reviews(self) -> None:
        """Wait for a review that is under way, and let no other begin."""
        self._reviewing.acquire()

    def _state(self) -> dict[Path, tuple[int, int]]:
        """The size and time of the files that change when a job does: event logs, and `news`."""
        ads = sorted(self._ads, key=lambda ad: (due.is_deferred(ad), ad["ClusterId"]))
        logs = (
            Path(ad.get("Iwd", ""), ad.get(TASK_LOG) or ad.get("UserLog", ""))
            for ad in ads[:_MOST_LOGS]
        )
        state = {}
        for path in (self._news, *logs):
            with suppress(OSError):
                found = path.stat()
                state[path] = found.st_size, found.st_mtime_ns
        return state

    def await_end(self) -> None:
        """Return when no job is left, and run the reviews that fall due until then.

        The schedd is asked soon after an event log has changed, and then less and less often.
        """
        pause, state = _LOG_CHECK, None
        while True:
            began = time.monotonic()
            if not self.remain():
                return
            asked = time.monotonic()
            self._review_if_due()
            rest = min(5 * (asked - began), _LONGEST_REST)  # a busy schedd is spared
            time.sleep(max(0, asked + rest - time.monotonic()))
            until = min(time.time() + pause, self._reviews.next_at)
            while (now := self._state()) == state and time.time() < until:
                time.sleep(_LOG_CHECK)
            pause, state = min(2 * pause, _RARELY) if now == state else _LOG_CHECK, now
