"""The jobs that another waits for, or whose checkpoint it takes over."""

from __future__ import annotations

from pathlib import Path

from condor_mpi.access.errors import UnknownJobError
from condor_mpi.access.follow.lookup import JobInfo, look_up
from condor_mpi.access.follow.status import status_of
from condor_mpi.access.job import Job
from condor_mpi.access.study.array import Array
from condor_mpi.access.study.folder import Earlier
from condor_mpi.model.errors import UsageError
from condor_mpi.model.files.paths import NOTHING_LEFT
from condor_mpi.model.outcome import FAILED, REFUSED, STOPPED
from condor_mpi.model.values import plural, shown, some


def note(job: Job | Array, must_succeed: bool) -> Earlier:
    """Describe a job or an array in the form that a plan stores."""
    return Earlier(job.id, str(job.record), isinstance(job, Array), must_succeed)


def info_of(earlier: Earlier) -> JobInfo:
    """Look the job up, by its run record if it has one, as HTCondor's history forgets old jobs."""
    try:
        return look_up(earlier.path)
    except UnknownJobError:
        return look_up(earlier.id)


def has_ended(earlier: Earlier) -> bool:
    """Whether the job or array has ended. Raises UsageError if it had to succeed and did not."""
    if earlier.is_array:
        tasks = Array(Path(earlier.path)).status()
        is_over, values = tasks.ended, some(shown(task.value) for task in tasks.failed)
        failure = values and f"in array {earlier.id}, the tasks for these values failed: {values}"
    else:
        status = status_of(info := info_of(earlier))
        if not (status.ended or info.queued):
            raise UsageError(f"job {earlier.id} is not in this queue, so nothing can wait for it.")
        is_over = status.ended
        how = f"ended with {status.exit_code}" if status.state == "completed" else "was removed"
        failure = f"job {earlier.id} {how}" * (status.state != "completed" or status.exit_code != 0)
    if is_over and failure and earlier.must_succeed:
        raise UsageError(f"{failure}, but --after needs it to succeed.")
    return is_over


def checkpoint_of(earlier: Earlier, nodes: int, was_awaited: bool) -> str:
    """Return the folder of the job's last checkpoint, for `--resume-from`.

    `was_awaited` says that the new job was queued before this one ended, in case more time was
    needed. The result is `NOTHING_LEFT` if this job succeeded, and either was awaited or has no
    checkpoint. Raises UsageError if the job cannot be continued.
    """
    info = info_of(earlier)
    status, kind = status_of(info), info.last_attempt().last("outcome").get("kind")
    by_owner = "(by user " in info.get("RemoveReason", "")  # and not by the site's own limit
    if was_awaited and (by_owner or kind in (STOPPED, FAILED, REFUSED)):
        how = "was removed" if by_owner else f"ended with {status.exit_code}"
        raise UsageError(
            f"job {earlier.id} {how} before its time limit, so --resume-from cannot go on."
        )
    folders = [Path(line["folder"]) for one in info.attempts() for line in one.all("took-over")]
    numbers = sorted(line["number"] for one in info.attempts() for line in one.all("checkpoint"))
    folders += (info.record.folder / "checkpoints" / str(number) for number in numbers)
    if status.exit_code == 0 and (was_awaited or not folders):
        return NOTHING_LEFT
    if not folders or not (folders[-1] / "manifest.json").exists():
        how = "its checkpoint has been removed" if folders else "it has saved no checkpoint"
        raise UsageError(f"job {earlier.id} cannot be continued (--resume-from): {how}.")
    if (had := info.header()["nodes"]) != nodes:
        raise UsageError(
            f"job {earlier.id} had {plural(had, 'node')}, each with its part of the checkpoint.",
            next_step=f"continue it with -N {had}.",
        )
    return str(folders[-1])
