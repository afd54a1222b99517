"""Decide when the companion's jobs need a review, from a few of their attributes.

A *review* is one run of `review.py`. Each costs a process, so it is run only when it may help.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from condor_mpi.access.htcondor.schedd import IDLE, PARALLEL, RUNNING
from condor_mpi.model.groups import attributes

ATTRIBUTES = (
    "ClusterId", "JobStatus", "JobUniverse", "JobPrio", "NumShadowStarts", "EnteredCurrentStatus",
    "CurrentHosts", "ProcId", attributes.GATHER_TIMEOUT,
)  # fmt: skip
PATIENCE = 20  # seconds in which a job that fits free slots usually gets them
_AGAIN = 60  # seconds between reviews while a job stays idle
_IN_A_GATHER_TIMEOUT = 5  # how many reviews an idle group gets in each gather timeout
Ad = Mapping[str, Any]  # as `condor_q -json` prints it, where an expression is a string


def is_deferred(ad: Ad) -> bool:
    """Whether `turns.deferral` has put an expression into the job's `CurrentHosts`."""
    return isinstance(ad.get("CurrentHosts"), str)


class DueReviews:
    """Compares each listing of the jobs with the one before, to tell whether a review is due."""

    def __init__(self) -> None:
        self._idle_parallel: set[tuple[int, int]] = set()
        self._restarts: dict[int, int] = {}
        self._groups: set[tuple[int, int, bool]] = set()
        self._last = 0.0
        self._for_groups = float("inf")  # seconds between reviews while a group is idle
        self.next_at = float("inf")  # when the next review is due, if nothing changes

    def _turn_may_have_come(self, idle: Sequence[Ad]) -> bool:
        parallel = [ad for ad in idle if ad["JobUniverse"] == PARALLEL]
        before = self._idle_parallel
        self._idle_parallel = {(ad["ClusterId"], ad.get("JobPrio", 0)) for ad in parallel}
        take_turns = len(parallel) > 1 or len(before) > 1 or any(map(is_deferred, parallel))
        return bool(parallel) and take_turns and before != self._idle_parallel

    def _group_has_changed(self, ads: Sequence[Ad]) -> bool:
        members = (ad for ad in ads if attributes.GATHER_TIMEOUT in ad)
        before = self._groups
        self._groups = {(ad["ClusterId"], ad["JobStatus"], not ad["ProcId"]) for ad in members}
        return bool(self._groups) and before != self._groups

    def _restarted(self, ads: Sequence[Ad]) -> list[str]:
        before, self._restarts = self._restarts, {}
        for ad in (ad for ad in ads if ad["JobStatus"] in (IDLE, RUNNING)):
            is_running = ad["JobStatus"] == RUNNING
            cluster, count = ad["ClusterId"], ad.get("NumShadowStarts", 0) - is_running
            self._restarts[cluster] = max(count, self._restarts.get(cluster, 0))
        return [str(job) for job, count in self._restarts.items() if count > before.get(job, 0)]

    def check(self, ads: Sequence[Ad], now: float) -> list[str] | None:
        """The clusters that have restarted since the last review, or None if no review is due."""
        idle = [ad for ad in ads if ad["JobStatus"] == IDLE]
        changed, restarted = self._turn_may_have_come(idle), self._restarted(ads)
        changed |= self._group_has_changed(ads)
        # Another user's group may stop blocking ours at any time. We watch only our own event logs
        # and would not notice, so idle groups are reviewed at regular times.
        timeouts = (ad[attributes.GATHER_TIMEOUT] for ad in idle if attributes.GATHER_TIMEOUT in ad)
        self._for_groups = min(timeouts, default=float("inf")) / _IN_A_GATHER_TIMEOUT
        patient_until = min((ad["EnteredCurrentStatus"] + PATIENCE for ad in idle), default=None)
        is_due = bool(changed or restarted) or now >= self._plan(patient_until)
        if is_due:
            self._last = now
        self.next_at = self._plan(patient_until)
        return restarted if is_due else None

    def _plan(self, patient_until: float | None) -> float:
        """When the next review is due. At `patient_until`, a job has been idle for `PATIENCE`."""
        if patient_until is None:
            return float("inf")
        usual = patient_until if self._last < patient_until else self._last + _AGAIN
        return min(usual, self._last + self._for_groups)
