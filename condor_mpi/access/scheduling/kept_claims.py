"""Find the slots that the dedicated scheduler keeps after a job, and have them given back.

The dedicated scheduler is the part of HTCondor that starts parallel jobs. After such a job it keeps
its *claim* on the slots for a while, for the next one. But it gives back the slots of a job that
asks to be run again. So we queue a *release job*, which runs `true` on those slots and asks to be
run again. Then we remove it.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from condor_mpi.access.htcondor import condor_submit, fit, schedd, slots
from condor_mpi.access.htcondor.schedd import ClassAd, value
from condor_mpi.access.htcondor.slots import Slot
from condor_mpi.access.submit_file import submit_text
from condor_mpi.model.ads import quote

_SIZES = ("Cpus", "Memory", "Disk", "GPUs")
_IDLE = 'State == "Claimed" && Activity == "Idle"'
_FIRST_RUN = "(MY.NumJobCompletions ?: 0) == 0"
_TO_RUN, _PAUSE = 60, 0.5
_BETWEEN_JOBS = 5  # seconds for which any claimed slot may be idle between two jobs


def kept_from(job: ClassAd) -> list[Slot]:
    """The idle slots that this job cannot take while they are kept."""
    name = slots.scheduler_name(slots.schedd_of(job))
    kept = slots.read_slots(f"{_IDLE} && DedicatedScheduler == {quote(name)}", carved=True)
    if value(job, "JobUniverse") != schedd.PARALLEL:
        return kept
    return [
        slot
        for slot in kept
        if value(slot.ad, "DynamicSlot")
        and any(slot.amount(size) < value(job, f"Request{size}", 0) for size in _SIZES)
    ]


def seconds_left(kept: Sequence[Slot]) -> float:
    """How long it is until the dedicated scheduler gives the last of these slots back by itself."""
    since = max(slot.amount("EnteredCurrentActivity") for slot in kept)
    return since + slots.claim_timeout() - time.time()


def worth_releasing(job: ClassAd) -> list[Slot]:
    """The kept slots to release for this job.

    Empty if they will soon be free anyway, or if the site keeps them for ever.
    """
    since = time.time() - _BETWEEN_JOBS
    idle = [slot for slot in kept_from(job) if slot.amount("EnteredCurrentActivity") < since]
    usable = {s.host for s in slots.slots_for(job) if fit.holds_a_node(s, job)} if idle else ()
    kept = [slot for slot in idle if slot.host in usable]
    return kept if kept and slots.claim_timeout() and seconds_left(kept) > _TO_RUN else []


def release(kept: Sequence[Slot], ahead_of: ClassAd, folder: Path) -> None:
    """Run a release job on these slots, with a higher priority than the job `ahead_of`."""
    names = ", ".join(quote(slot.name) for slot in kept)
    lines = {
        "universe": "parallel",
        "machine_count": str(len(kept)),
        "batch_name": "condor-mpi release of idle slots",
        "executable": "/bin/true",
        "transfer_executable": "false",
        "should_transfer_files": "YES",
        "request_memory": "1M",
        "request_disk": "1K",
        "requirements": f"member(TARGET.Name, {{{names}}}) && {_IDLE} && {_FIRST_RUN}",
        "priority": str(value(ahead_of, "JobPrio", 0) + 1),
        "notification": "never",
        "hold": "true",  # a schedd of 25.14 looks at a released job at once, but not at a new one
        "on_exit_remove": "false",
        "periodic_remove": f"time() - QDate > {_TO_RUN}",
    }
    text = submit_text.render([("Has the dedicated scheduler give back idle slots.", lines)])
    job = schedd.selects(f"{condor_submit.queue(text + 'queue', folder)}.0")
    schedd.release(job)
    to_run = f"{job} && (JobStatus == {schedd.RUNNING} || NumShadowStarts =?= undefined)"
    deadline = time.monotonic() + _TO_RUN
    while schedd.queued(to_run, ["JobStatus"]) and time.monotonic() < deadline:
        time.sleep(_PAUSE)
    for ad in schedd.queued(job):
        schedd.remove(ad)
