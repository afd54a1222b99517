"""Show the dedicated scheduler one of a user's idle jobs at a time, where several can crash it.

Such a schedd lists its idle parallel jobs only now and then. Each that has started since leaves an
empty entry, and the schedd crashes if it gets past the others to that one. A list of one is safe.

A job is *deferred* by giving it a `CurrentHosts`, which marks a job that is just starting. It stays
idle to everyone else. The value runs out by itself, in case the companion is killed.
"""

from __future__ import annotations

import fcntl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from condor_mpi.access.htcondor import releases, schedd, slots
from condor_mpi.access.htcondor.schedd import ClassAd, value

LOCK = "turns"
_LONGEST = 180  # each review renews it
_IS_DEFERRED = 'regexp("time", unparse(CurrentHosts))'
IDLE_PARALLEL = (
    f"JobUniverse == {schedd.PARALLEL} && JobStatus == {schedd.IDLE} && ProcId == 0"
    f" && (CurrentHosts == 0 || {_IS_DEFERRED})"
)


def schedd_may_crash() -> bool:
    faults = releases.known_faults(releases.version_of(slots.schedd_ad()))
    return releases.CRASH_WITH_IDLE_JOBS in faults


def are_needed(ours: str) -> bool:
    """Not where jobs may overtake each other, or where they would lose their place to others'."""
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
    """`since` is an attribute that holds a time. By default it counts from now."""
    return {"CurrentHosts": f"time() < {since or int(time.time())} + {_LONGEST} ? MaxHosts : 0"}


@contextmanager
def lock(folder: Path, wait: bool) -> Iterator[bool]:
    """Only its holder may let a job be seen. Gives whether it was taken."""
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
    """The scheduler passes over a job that no slots would take, even if all were free."""
    pool = slots.slots_for(idle[0]) if idle else []
    for job in idle:
        job["Scheduler"] = slots.scheduler_name(slots.schedd_of(job))  # as START may ask
        if not slots.explain_among(job, [slot for slot in pool if slots.would_start(slot, job)]):
            return job
    return None


def show_all(ours: str) -> None:
    schedd.edit(f"{ours} && {_IS_DEFERRED}", {"CurrentHosts": "0"})
    schedd.reschedule()


def show_only(ours: str, job: ClassAd | None) -> None:
    """Defer all other jobs among `ours`."""
    cluster = value(job, "ClusterId", 0)
    schedd.edit(f"{ours} && {IDLE_PARALLEL} && ClusterId != {cluster}", deferral())
    show_all(f"ClusterId == {cluster}")
