"""HTCondor removes a parallel job that is released before its nodes have left after the hold.

Its shadow reports a job that was killed, and the schedd takes that for a removal unless the job is
still held.
"""

from __future__ import annotations

from condor_mpi.access import schedd
from condor_mpi.access.subject import Subject

TOO_SOON = "it was released from a hold before its nodes had left"


def is_still_leaving(subject: Subject) -> bool:
    """Whether the shadow from before the job's hold still runs."""
    shadow = subject.get("ShadowBday") if subject.queued and _is_parallel(subject) else None
    if not shadow or subject.get("JobStatus") == schedd.HELD:
        return bool(shadow)
    released = (subject.get("LastJobStatus"), subject.get("JobStatus")) == (
        schedd.HELD,
        schedd.IDLE,
    )
    return released and bool(shadow < subject.get("EnteredCurrentStatus", 0))


def was_removed_for_it(subject: Subject) -> bool:
    """Every other removal has a reason."""
    released = subject.get("ReleaseReason") and subject.get("LastJobStatus") == schedd.IDLE
    return bool(_is_parallel(subject) and released and not subject.get("RemoveReason"))


def _is_parallel(subject: Subject) -> bool:
    return bool(subject.get("JobUniverse") == schedd.PARALLEL)
