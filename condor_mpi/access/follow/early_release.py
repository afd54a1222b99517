"""Spot a parallel job that is released from a hold too soon, which makes HTCondor remove it.

After a hold, the nodes take a while to leave. The job's shadow (HTCondor's process for it on the
access point) then reports that the job was killed. The schedd takes that report for a removal,
unless the job is still held.
"""

from __future__ import annotations

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.htcondor import schedd

TOO_SOON = "it was released from a hold before its nodes had left"
REMOVAL_REASON = f"by HTCondor, as {TOO_SOON}"


def is_still_leaving(info: JobInfo) -> bool:
    """Whether the shadow from before the job's hold still runs."""
    shadow, status = info.parallel_shadow_began, info.get("JobStatus")
    if not shadow or status == schedd.HELD:
        return bool(shadow)
    released = status == schedd.IDLE and info.get("LastJobStatus") == schedd.HELD
    return released and bool(shadow < info.get("EnteredCurrentStatus", 0))


def was_removed_for_it(info: JobInfo) -> bool:
    """Whether HTCondor removed the job for an early release. Other removals record a reason."""
    released = info.get("ReleaseReason") and info.get("LastJobStatus") == schedd.IDLE
    return bool(info.is_parallel and released and not info.get("RemoveReason"))
