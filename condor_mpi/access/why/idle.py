"""Why a job is still idle."""

from __future__ import annotations

import os
import time

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.wording import time_until
from condor_mpi.access.groups.cluster import Group
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.fit import explain_fit
from condor_mpi.access.htcondor.schedd import ClassAd, value
from condor_mpi.access.htcondor.slots import (
    GROUPED,
    claim_timeout,
    is_forgotten,
    starts_jobs_in_order,
)
from condor_mpi.access.scheduling import failing_hosts, kept_claims, turns
from condor_mpi.batch.htcondor import old_slots
from condor_mpi.model.ads import split_list
from condor_mpi.model.errors import Problem
from condor_mpi.model.groups import attributes
from condor_mpi.model.values import format_duration, plural, shown, some

_FOR_FORGOTTEN = "JobUniverse", "GlobalJobId", "QDate"


def _name(ad: ClassAd) -> str:
    nodes = plural(value(ad, "MaxHosts", 1), "node")
    return f"{schedd.job_id(ad)} ({value(ad, 'Owner')}, {nodes})"


def _misfit(job: str) -> Problem | None:
    """Say why the job can never fit the pool, or return None.

    Each `queue` statement of a parallel job has its own ad, so all of them are checked.
    """
    cluster, proc = job.split(".")
    parts = f"ClusterId == {cluster} && (JobUniverse == {schedd.PARALLEL} || ProcId == {proc})"
    ads = map(failing_hosts.without_avoidance, schedd.queued(parts))
    return next(filter(None, map(explain_fit, ads)), None)


def _is_missing(path: str) -> bool:
    """Whether the path surely does not exist. Another user's path may merely be closed to us."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, (FileNotFoundError, NotADirectoryError))
    return False


def missing_directory(info: JobInfo, is_starting: bool = True) -> Problem | None:
    """Report that the job's directory or its executable is gone, or return None.

    HTCondor 25 makes a missing directory anew, to write the event log. So for a job that is
    starting, the sign may be that its executable is missing.
    """
    if _is_missing(directory := info.get("Iwd", "/")):
        return Problem(
            f"its directory {shown(directory)} is no longer there.",
            f"give the directory that name again, or `condor-mpi rm {info.id}`.",
        )
    executable = os.path.join(directory, info.get("Cmd", ""))
    if is_starting and info.get("TransferExecutable", True) and _is_missing(executable):
        return Problem(
            f"its executable {shown(executable)} is no longer there, as when its directory has "
            "been renamed.",
            f"put its files back, or `condor-mpi rm {info.id}`.",
        )
    return None


def _with_closed_slots(text: str, job: ClassAd) -> Problem:
    """Add to `text` the hosts that the job avoids, and the idle slots that it cannot take yet."""
    if hosts := failing_hosts.avoided_hosts(job):
        text += f"\nFor now it avoids {some(hosts)}, where it has failed before."
    if not (kept := kept_claims.kept_from(job)):
        return Problem(text)
    left = format_duration(max(1, round(kept_claims.seconds_left(kept))))
    return Problem(
        f"{text}\n{plural(len(kept), 'idle slot')} cannot take it yet: the dedicated scheduler "
        "keeps the slots of an earlier parallel job, "
        f"{f'for up to {left} more' if claim_timeout() else 'for ever'} (UNUSED_CLAIM_TIMEOUT).",
        "wait. `condor-mpi doctor` prints the setting that shortens this.",
    )


def _gathering(group: Group, job: ClassAd) -> tuple[str, Problem]:
    now = group.gathering()
    text = f"it is a group, and {now.with_slot} of its {now.members} members have a slot."
    if now.failed_tries:
        text += f"\nIt has failed {plural(now.failed_tries, 'time')} to get all slots at once."
    if now.gives_up_at:
        text += f"\nUnless the rest come within {time_until(now.gives_up_at)}, it gives them back."
    elif now.next_try:
        text += f"\nThe next try is in {time_until(now.next_try)}."
    elif now.waits_for:
        return "blocked", Problem(
            f"{text}\nIt waits for group {now.waits_for}, which gathers first or has the slots "
            "that it needs."
        )
    else:
        text += "\nIts next try begins when HTCondor gives it a slot."
    if (wait := group.log.returning) and wait.until > time.time():
        return "waiting", Problem(
            f"{text}\nAttempt {wait.attempt} had finished, and its output is kept on "
            f"{some(sorted(wait.needed))}. The group waits up to {time_until(wait.until)} for "
            "slots there. After that it computes again.",
            f"wait. `condor_qedit {group.cluster} {attributes.NOT_BEFORE} 0` lets it compute again "
            "at its next try.",
        )
    return "waiting", _with_closed_slots(text, job)


def _waits_for_old_slots(info: JobInfo) -> Problem | None:
    if (until := info.get(old_slots.UNTIL, 0)) < time.time():
        return None
    slots = [name.lstrip("@") for name in split_list(info.get(f"{old_slots.NAMES}0", ""))]
    return Problem(
        "its program had finished, but it was restarted away from its kept copies. It waits up to "
        f"{time_until(until)} for {some(slots)}. After that it takes any slots, and may compute "
        "again.",
        f"wait. `condor_qedit {info.id} {old_slots.UNTIL} 0` ends the wait.",
    )


def why_idle(info: JobInfo) -> tuple[str, Problem]:
    """The `Explanation.reason` for an idle job, and the text and next step for people."""
    if info.ad is None:
        return "waiting", Problem(
            "it went back to the queue, and the schedd cannot be asked for more."
        )
    if gone := missing_directory(info):
        return "cannot-run", gone
    if jobs := info.waits_for:
        return "blocked", Problem(
            f"it waits for job {some(jobs)} to end. Until then, condor_q shows it as held.",
            f"`condor-mpi status {' '.join(jobs)}`.",
        )
    if is_forgotten(info.ad):
        return "cannot-run", Problem(
            "it will never start. The schedd has been restarted, and this release of HTCondor then "
            "overlooks the parallel jobs that were in its queue.",
            f"`condor-mpi rm {info.id}`, and submit it again. With --group this cannot happen, and "
            f"--resume-from {info.id} goes on from any checkpoint.",
        )
    if info.group and info.group.log.ending:
        return "waiting", Problem(
            "it has ended, and its files are delivered. HTCondor could not fetch its stdout, so "
            "node 0 waits for one slot to hand that over. The program does not run again.",
            f"wait; `condor-mpi logs {info.id}` has the output already.",
        )
    if old := _waits_for_old_slots(info):
        return "waiting", old
    if misfit := _misfit(info.id):
        return "cannot-run", Problem(f"it cannot run here: {misfit.text}", misfit.next_step)
    if info.group:
        return _gathering(info.group, info.ad)
    if not info.is_parallel:
        text = "it fits the pool, and is waiting for a free slot."
        return "waiting", _with_closed_slots(text, info.ad)
    others = schedd.queued(
        f"JobUniverse == {schedd.PARALLEL} && ProcId == 0",
        [*schedd.PRIORITIES, "JobStatus", "Owner", "MaxHosts", GROUPED, *_FOR_FORGOTTEN],
    )
    idle = sorted(
        (ad for ad in others if value(ad, "JobStatus") == schedd.IDLE), key=schedd.place_in_queue
    )
    ahead = [ad for ad in idle if schedd.place_in_queue(ad) < schedd.place_in_queue(info.ad)]
    if starts_jobs_in_order():
        for place, ad in enumerate(ahead, 1):
            # The dedicated scheduler passes over these kinds of job, so they block nobody.
            if not (value(ad, GROUPED) or is_forgotten(ad) or _misfit(schedd.job_id(ad))):
                more = f" and {len(ahead) - place} more" if ahead[place:] else ""
                return "blocked", Problem(
                    f"it is blocked behind job {_name(ad)}{more}: parallel jobs start in order, "
                    "even while slots are free."
                )
    text = "it fits the pool, no job blocks it, and it is waiting for its slots."
    if turns.is_deferred(info.ad):
        text = "it waits a moment for its turn, as this schedd can crash with several idle jobs."
    if running := [ad for ad in others if value(ad, "JobStatus") == schedd.RUNNING]:
        text += f"\nRunning now: {some(map(_name, running), 4)}."
    if info.get(GROUPED):
        text += "\nAll its slots must be in one ParallelSchedulingGroup, so others may stay free."
    return "waiting", _with_closed_slots(text, info.ad)
