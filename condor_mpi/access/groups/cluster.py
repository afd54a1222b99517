"""A group as the queue and its gather log show it.

A group's members are the jobs of one HTCondor *cluster*, so member N has the id CLUSTER.N. They get
their slots one by one, which is called *gathering*. One time-limited wait for all slots is a *try*.
The members note their tries, and the job's end, in the *gather log*.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from condor_mpi.access.follow.record import LineTail
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import ClassAd, value
from condor_mpi.model.files.paths import SpoolPaths, own_spool
from condor_mpi.model.groups import attributes
from condor_mpi.model.groups.gather_log import GatherLog

IS_MEMBER = f"{attributes.SIZE} =!= undefined && JobUniverse != {schedd.PARALLEL}"
_OF_A_MEMBER = (
    "JobStatus", "LastJobStatus", "EnteredCurrentStatus", "HoldReason", "HoldReasonCode", "Owner",
    "Iwd", "QDate", "RemoteHost", "TotalSubmitProcs", "RequestCpus", "RequestMemory",
    "RequestGPUs", "HoldReasonSubCode", attributes.SIZE, attributes.GATHER_TIMEOUT,
    attributes.NOT_BEFORE, attributes.DEFERRED_UNTIL, attributes.WAITS_FOR,
)  # fmt: skip


@dataclass(frozen=True)
class Gathering:
    """How far a group has got with its slots. Times are in seconds since 1970.

    A *try* is one wait for all slots. `gives_up_at` is set during a try, and `next_try` between two
    tries. `waits_for` is another group that must first get its slots, or must end.
    """

    members: int
    with_slot: int
    failed_tries: int
    gives_up_at: float | None
    next_try: float | None
    waits_for: str | None


def size_of(ad: ClassAd | None) -> int:
    """The number of members in the job's group. 0 for a job that is not in a group."""
    if ad is None or attributes.SIZE not in ad or value(ad, "JobUniverse") == schedd.PARALLEL:
        return 0
    return int(value(ad, "TotalSubmitProcs") or value(ad, attributes.SIZE, 1))


def in_queue(constraint: str = "true") -> list[Group]:
    """The groups in the queue that match the constraint, the oldest first."""
    found: dict[int, list[ClassAd]] = defaultdict(list)
    for ad in schedd.queued(f"{IS_MEMBER} && ({constraint})", _OF_A_MEMBER):
        found[value(ad, "ClusterId")].append(ad)
    return [Group(members[0], members) for members in found.values()]


class Group:
    """One group. `ad` is any member's ad. `members` has the ads of those in the queue."""

    def __init__(self, ad: ClassAd, members: Sequence[ClassAd] = ()) -> None:
        self.cluster, self.size, self.owner = (
            value(ad, "ClusterId"),
            size_of(ad),
            value(ad, "Owner"),
        )
        self.id, self.members = f"{self.cluster}.0", members
        self.constraint = f"ClusterId == {self.cluster}"
        self.spool = SpoolPaths(own_spool(value(ad, "Iwd", "/"), self.id, value(ad, "QDate", 0)))
        self._log, self._lines = GatherLog(self.size), LineTail(Path(self.spool.gather_log))

    def refresh(self) -> None:
        self.members = schedd.queued(self.constraint, _OF_A_MEMBER)

    @property
    def log(self) -> GatherLog:
        """The gather log, read up to date. It is empty for anyone but the owner."""
        with suppress(OSError):
            self._log.take(self._lines.more())
        return self._log

    def having(self, status: int) -> list[ClassAd]:
        return [ad for ad in self.members if value(ad, "JobStatus") == status]

    def highest(self, attribute: str) -> int:
        return int(max((value(ad, attribute, 0) for ad in self.members), default=0))

    @property
    def has_node_0(self) -> bool:
        return any(not value(ad, "ProcId") for ad in self.members)

    @property
    def has_all_slots(self) -> bool:
        return len(self.having(schedd.RUNNING)) == self.size

    @property
    def is_being_removed(self) -> bool:
        return bool(self.having(schedd.REMOVED)) and not self.log.ending

    @property
    def first_held(self) -> ClassAd | None:
        """The member that was held first, or None. Once the job has ended, only node 0 counts."""
        held = self.having(schedd.HELD)
        if held and self.log.ending:
            held = [ad for ad in held if not value(ad, "ProcId")]
        return min(held, key=lambda ad: value(ad, "EnteredCurrentStatus", 0), default=None)

    def gathering(self) -> Gathering:
        log, now = self.log, time.time()
        next_try = max(log.not_before, self.highest(attributes.NOT_BEFORE))
        is_deferred = self.highest(attributes.DEFERRED_UNTIL) > now
        other = self.highest(attributes.WAITS_FOR) * is_deferred
        current = log.open_try
        return Gathering(
            members=self.size,
            with_slot=len(self.having(schedd.RUNNING)),
            failed_tries=log.failures,
            gives_up_at=current.deadline if current and current.deadline > now else None,
            next_try=next_try if next_try > now else None,
            waits_for=f"{other}.0" if other else None,
        )
