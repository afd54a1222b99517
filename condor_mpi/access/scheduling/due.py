"""Tell from a few attributes when the companion's jobs need a review, as each costs a process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from condor_mpi.access.htcondor.schedd import IDLE, PARALLEL, RUNNING

ATTRIBUTES = (
    "ClusterId", "JobStatus", "JobUniverse", "JobPrio", "NumShadowStarts", "EnteredCurrentStatus",
    "CurrentHosts",
)  # fmt: skip
PATIENCE = 20  # a job that fits free slots has them by then, as a rule
_AGAIN = 60
Ad = Mapping[str, Any]  # as `condor_q -json` prints it, where an expression is a string


def is_deferred(ad: Ad) -> bool:
    return isinstance(ad.get("CurrentHosts"), str)


class DueReviews:
    def __init__(self) -> None:
        self._idle_parallel: set[tuple[int, int]] = set()
        self._restarts: dict[int, int] = {}
        self._last = 0.0
        self.next_at = float("inf")  # if nothing changes

    def check(self, ads: Sequence[Ad], now: float) -> list[str] | None:
        """The clusters that have restarted since the last one. None if no review is due."""
        idle = [ad for ad in ads if ad["JobStatus"] == IDLE]
        parallel = [ad for ad in idle if ad["JobUniverse"] == PARALLEL]
        before, self._idle_parallel = (
            self._idle_parallel,
            {(ad["ClusterId"], ad.get("JobPrio", 0)) for ad in parallel},
        )
        needs_turns = len(parallel) > 1 or len(before) > 1 or any(map(is_deferred, parallel))
        changed = bool(parallel) and needs_turns and before != self._idle_parallel
        earlier, self._restarts = (
            self._restarts,
            {
                ad["ClusterId"]: ad.get("NumShadowStarts", 0) - (ad["JobStatus"] == RUNNING)
                for ad in ads
                if ad["JobStatus"] in (IDLE, RUNNING)
            },
        )
        restarted = [str(job) for job, n in self._restarts.items() if n > earlier.get(job, 0)]
        patient_until = min((ad["EnteredCurrentStatus"] + PATIENCE for ad in idle), default=None)
        is_due = bool(changed or restarted) or now >= self._plan(patient_until)
        if is_due:
            self._last = now
        self.next_at = self._plan(patient_until)
        return restarted if is_due else None

    def _plan(self, patient_until: float | None) -> float:
        if patient_until is None:
            return float("inf")
        return patient_until if self._last < patient_until else self._last + _AGAIN
