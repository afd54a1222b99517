"""Why a job is still idle."""

from __future__ import annotations

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import ClassAd, value
from condor_mpi.access.htcondor.slots import explain_fit, read_slots
from condor_mpi.model.errors import Problem
from condor_mpi.model.values import plural, some

# The dedicated scheduler takes jobs by these, the highest first, and then by their numbers.
_PRIORITIES = ("PreJobPrio1", "PreJobPrio2", "JobPrio", "PostJobPrio1", "PostJobPrio2")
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


def why_idle(info: JobInfo) -> tuple[str, Problem]:
    """The kind of reason, and its text."""
    if info.ad is None:
        return "waiting", Problem(
            "it went back to the queue, and the schedd cannot be asked for more."
        )
    if misfit := _misfit(info.id):
        return "cannot-run", Problem(f"it cannot run here: {misfit.text}", misfit.next_step)
    if not info.is_parallel:
        text = "it fits the pool, and is waiting for a free slot."
        if kept := read_slots(_KEPT):
            text += (
                f"\n{plural(len(kept), 'idle slot')} cannot take it yet: the dedicated scheduler "
                "keeps slots after a parallel job, for UNUSED_CLAIM_TIMEOUT (10 min by default)."
            )
        return "waiting", Problem(text)
    others = schedd.queued(
        f"JobUniverse == {schedd.PARALLEL} && ProcId == 0",
        [*_PRIORITIES, "JobStatus", "Owner", "MaxHosts"],
    )
    idle = sorted((ad for ad in others if value(ad, "JobStatus") == schedd.IDLE), key=_place)
    ahead = [ad for ad in idle if _place(ad) < _place(info.ad)]
    if schedd.bindings().param.get("DEDICATED_SCHEDULER_USE_FIFO", True):
        for place, ad in enumerate(ahead, 1):
            if not _misfit(schedd.job_id(ad)):  # the scheduler passes over those
                more = f" and {len(ahead) - place} more" if ahead[place:] else ""
                return "blocked", Problem(
                    f"it is blocked behind job {_name(ad)}{more}: parallel jobs start in order, "
                    "even while slots are free."
                )
    text = "it fits the pool, no job blocks it, and it is waiting for its slots."
    if running := [ad for ad in others if value(ad, "JobStatus") == schedd.RUNNING]:
        text += f"\nRunning now: {some(map(_name, running), 4)}."
    return "waiting", Problem(text)
