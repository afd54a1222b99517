"""HTCondor removes a parallel job that is released before its nodes have left after the hold.

Its shadow reports a job that was killed, and the schedd takes that for a removal unless the job is
still held.
"""

from __future__ import annotations

from condor_mpi.access.follow.lookup import Subject
from condor_mpi.access.htcondor import schedd

TOO_SOON = "it was released from a hold before its nodes had left"
REMOVAL_REASON = f"by HTCondor, as {TOO_SOON}"


def is_still_leaving(subject: Subject) -> bool:
    """Whether the shadow from before the job's hold still runs."""
    shadow, status = subject.parallel_shadow_began, subject.get("JobStatus")
    if not shadow or status == schedd.HELD:
        return bool(shadow)
    released = status == schedd.IDLE and subject.get("LastJobStatus") == schedd.HELD
    return released and bool(shadow < subject.get("EnteredCurrentStatus", 0))


def was_removed_for_it(subject: Subject) -> bool:
    """Every other removal has a reason."""
    released = subject.get("ReleaseReason") and subject.get("LastJobStatus") == schedd.IDLE
    return bool(subject.is_parallel and released and not subject.get("RemoveReason"))
