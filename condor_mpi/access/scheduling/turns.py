"""Let a user's idle parallel jobs take turns, where several at once can crash the schedd.

In some releases of HTCondor, the dedicated scheduler lists its idle parallel jobs only now and
then. Each job that has started since leaves an empty entry in that list. The schedd crashes if it
gets past the other jobs to such an entry. A list of one job is safe, so we *show* it only one.

The other jobs are *deferred*. We set their `CurrentHosts`, which makes the dedicated scheduler take
them for jobs that are just starting. They stay idle to everyone else. A deferral runs out by
itself, in case the companion is killed.

`ours` is always a constraint, which is an expression that selects the companion's jobs.
"""

from __future__ import annotations

import fcntl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from condor_mpi.access.htcondor import fit, releases, schedd, slots
from condor_mpi.access.htcondor.schedd import ClassAd, value

LOCK = "turns"
_LONGEST = 180  # seconds for which a deferral lasts; each review renews it
_IS_DEFERRED = 'regexp("time", unparse(CurrentHosts))'
IDLE_PARALLEL = (
    f"JobUniverse == {schedd.PARALLEL} && JobStatus == {schedd.IDLE} && ProcId == 0"
    f" && (CurrentHosts == 0 || {_IS_DEFERRED})"
)


def schedd_may_crash() -> bool:
    faults = releases.known_faults(releases.version_of(slots.schedd_ad()))
    return releases.CRASH_WITH_IDLE_JOBS in faults


def are_needed(ours: str) -> bool:
    """Whether our jobs should take turns.

    They do not where jobs may overtake each other, or where ours would lose their place to others.
    """
    return (
        schedd_may_crash()
        and slots.starts_jobs_in_order()
        and not others_wait(ours)
        and not schedd.queued(f"{IDLE_PARALLEL} && {slots.GROUPED}", ["JobStatus"])
    )


def others_wait(ours: str) -> bool:
    return bool(schedd.queued(f"{IDLE_PARALLEL} && !({ours})", ["JobStatus"]))


def is_deferred(job: ClassAd) -> bool:
    return "time" in repr(job.lookup("CurrentHosts")) and value(job, "CurrentHosts", 0) > 0


def deferral(since: str = "") -> dict[str, str]:
    """The attribute that defers a job for a while.

    The time counts from the attribute that `since` names, or by default from now.
    """
    return {"CurrentHosts": f"time() < {since or int(time.time())} + {_LONGEST} ? MaxHosts : 0"}


@contextmanager
def lock(folder: Path, wait: bool) -> Iterator[bool]:
    """Take the lock that is needed to give any job its turn. Yields whether it was taken."""
    with open(folder / LOCK, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            is_taken = False
        else:
            is_taken = True
        yield is_taken


def idle_jobs(ours: str, attributes: Sequence[str] = ()) -> list[ClassAd]:
    """The idle parallel jobs among `ours`, in the dedicated scheduler's order."""
    return sorted(
        schedd.queued(f"{ours} && {IDLE_PARALLEL}", attributes), key=schedd.place_in_queue
    )


def whose_turn(idle: Sequence[ClassAd]) -> ClassAd | None:
    """The first of these jobs that the dedicated scheduler would try to start.

    It passes over a job that no slots would take, even if all were free.
    """
    pool = slots.slots_for(idle[0]) if idle else []
    for job in idle:
        job["Scheduler"] = slots.scheduler_name(slots.schedd_of(job))  # a slot's START may test it
        if not fit.explain_among(job, [slot for slot in pool if fit.would_start(slot, job)]):
            return job
    return None


def show_all(ours: str) -> None:
    """End the deferral of all jobs among `ours`."""
    schedd.edit(f"{ours} && {_IS_DEFERRED}", {"CurrentHosts": "0"})
    schedd.reschedule()


def show_only(ours: str, job: ClassAd | None) -> None:
    """Show `job`, and defer the other idle parallel jobs among `ours`. With None, defer all."""
    cluster = value(job, "ClusterId", 0)
    schedd.edit(f"{ours} && {IDLE_PARALLEL} && ClusterId != {cluster}", deferral())
    show_all(f"ClusterId == {cluster}")
