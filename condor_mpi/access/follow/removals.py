"""Spot the two cases in which HTCondor removes a parallel job by itself, and gives no reason.

Both come from the job's shadow, which is HTCondor's process for it on the access point.

- After a hold, the nodes take a while to leave. The shadow then reports that the job was killed.
  The schedd takes that report for a removal, unless the job is still held.
- A shadow asks for the job's removal if it cannot start node 0. It waits 20 s for a busy slot.
"""

from __future__ import annotations

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.htcondor import schedd

TOO_SOON = "it was released from a hold before its nodes had left"
BY_HTCONDOR = "by HTCondor, "
_NOT_STARTED = "before node 0 could start, as when its slot is still busy with an earlier run"


def is_still_leaving(info: JobInfo) -> bool:
    """Whether the shadow from before the job's hold still runs."""
    shadow, status = info.parallel_shadow_began, info.get("JobStatus")
    if not shadow or status == schedd.HELD:
        return bool(shadow)
    released = status == schedd.IDLE and info.get("LastJobStatus") == schedd.HELD
    return released and bool(shadow < info.get("EnteredCurrentStatus", 0))


def unstated_reason(info: JobInfo) -> str:
    """Why HTCondor has removed a job that has no RemoveReason. Empty if that is not known."""
    before, token = info.get("LastJobStatus"), str(info.get("JobCurrentStartDate"))
    if info.is_parallel and before == schedd.IDLE and info.get("ReleaseReason"):
        return f"{BY_HTCONDOR}as {TOO_SOON}"
    if info.is_parallel and before == schedd.RUNNING and info.last_attempt().token != token:
        return BY_HTCONDOR + _NOT_STARTED
    return ""
