"""Why a job is still idle."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import ClassAd, value
from condor_mpi.access.htcondor.slots import Slot, claim_timeout, explain_fit, read_slots
from condor_mpi.model.errors import Problem
from condor_mpi.model.values import format_duration, plural, shown, some

# The dedicated scheduler takes jobs by these, the highest first, and then by their numbers.
_PRIORITIES = ("PreJobPrio1", "PreJobPrio2", "JobPrio", "PostJobPrio1", "PostJobPrio2")
_GROUPED, _SIZES = "WantParallelSchedulingGroups", ("Cpus", "Memory", "Disk", "GPUs")
_KEPT = 'State == "Claimed" && Activity == "Idle" && DedicatedScheduler =!= undefined'


def _place(ad: ClassAd) -> tuple[int, ...]:
    return *(-value(ad, name, 0) for name in _PRIORITIES), value(ad, "ClusterId")


def _name(ad: ClassAd) -> str:
    nodes = plural(value(ad, "MaxHosts", 1), "node")
    return f"{schedd.job_id(ad)} ({value(ad, 'Owner')}, {nodes})"


def _misfit(job: str) -> Problem | None:
    """Each `queue` statement of a parallel job has its own ad."""
    cluster, proc = job.split(".")
    parts = f"ClusterId == {cluster} && (JobUniverse == {schedd.PARALLEL} || ProcId == {proc})"
    return next(filter(None, map(explain_fit, schedd.queued(parts))), None)


def _is_missing(directory: str) -> bool:
    """Another user's may only be closed to us."""
    try:
        os.stat(directory)
    except OSError as error:
        return isinstance(error, (FileNotFoundError, NotADirectoryError))
    return False


def _with_kept_slots(text: str, kept: Sequence[Slot]) -> Problem:
    if not kept:
        return Problem(text)
    timeout, since = claim_timeout(), max(slot.amount("EnteredCurrentActivity") for slot in kept)
    left = format_duration(max(1, round(since + timeout - time.time())))
    return Problem(
        f"{text}\n{plural(len(kept), 'idle slot')} cannot take it yet: the dedicated scheduler "
        "keeps the slots of an earlier parallel job, "
        f"{f'for up to {left} more' if timeout else 'for ever'} (UNUSED_CLAIM_TIMEOUT).",
        "wait. `condor-mpi doctor` prints the setting that shortens this.",
    )


def why_idle(info: JobInfo) -> tuple[str, Problem]:
    """The kind of reason, and its text."""
    if info.ad is None:
        return "waiting", Problem(
            "it went back to the queue, and the schedd cannot be asked for more."
        )
    if info.get("Iwd") and _is_missing(directory := info.get("Iwd")):
        return "cannot-run", Problem(
            f"its directory {shown(directory)} is no longer there.",
            f"give the directory that name again, or `condor-mpi rm {info.id}`.",
        )
    if misfit := _misfit(info.id):
        return "cannot-run", Problem(f"it cannot run here: {misfit.text}", misfit.next_step)
    if not info.is_parallel:
        text = "it fits the pool, and is waiting for a free slot."
        return "waiting", _with_kept_slots(text, read_slots(_KEPT, carved=True))
    others = schedd.queued(
        f"JobUniverse == {schedd.PARALLEL} && ProcId == 0",
        [*_PRIORITIES, "JobStatus", "Owner", "MaxHosts", _GROUPED],
    )
    idle = sorted((ad for ad in others if value(ad, "JobStatus") == schedd.IDLE), key=_place)
    ahead = [ad for ad in idle if _place(ad) < _place(info.ad)]
    if schedd.bindings().param.get("DEDICATED_SCHEDULER_USE_FIFO", True):
        for place, ad in enumerate(ahead, 1):
            if not (value(ad, _GROUPED) or _misfit(schedd.job_id(ad))):  # those are passed over
                more = f" and {len(ahead) - place} more" if ahead[place:] else ""
                return "blocked", Problem(
                    f"it is blocked behind job {_name(ad)}{more}: parallel jobs start in order, "
                    "even while slots are free."
                )
    text = "it fits the pool, no job blocks it, and it is waiting for its slots."
    if running := [ad for ad in others if value(ad, "JobStatus") == schedd.RUNNING]:
        text += f"\nRunning now: {some(map(_name, running), 4)}."
    if info.get(_GROUPED):
        text += "\nAll its slots must be in one ParallelSchedulingGroup, so others may stay free."
    too_small = [
        slot
        for slot in read_slots(f"{_KEPT} && DynamicSlot", carved=True)
        if any(slot.amount(name) < info.get(f"Request{name}", 0) for name in _SIZES)
    ]
    return "waiting", _with_kept_slots(text, too_small)
