"""Spot a job whose shadow waits for ever for nodes that have exited.

That happens if it is told to stop just as one exits: it refuses the starter's last transfer, and
the starter goes without a word. `periodic_vacate` is no way out: a parallel job's shadow skips it.
"""

from __future__ import annotations

import time

from condor_mpi.access import schedd
from condor_mpi.access.host_history import starter_ends
from condor_mpi.access.record import Attempt
from condor_mpi.access.subject import Subject

STUCK_AFTER = 45
MISSED_END = "nodes have ended, but HTCondor's shadow has missed that and waits for them."


def is_stuck(subject: Subject) -> bool:
    if not (subject.queued and subject.get("ShadowBday")):
        return False
    token = str(subject.get("JobCurrentStartDate"))
    attempt = next((each for each in subject.attempts() if each.token == token), Attempt(0))
    end = attempt.last("ended")
    if not end or not _is_long_past(max(end["time"], subject.get("EnteredCurrentStatus", 0))):
        return False
    stopped = subject.get("JobStatus") in (schedd.HELD, schedd.REMOVED)
    return stopped or _starters_are_gone(subject, attempt)


def _is_long_past(moment: float) -> bool:
    return time.time() - moment > STUCK_AFTER


def _starters_are_gone(subject: Subject, attempt: Attempt) -> bool:
    """A vacation leaves no mark in the ad, and stdout or a script may outlast the wrapper."""
    hosts = {member["host"] for member in attempt.members.values()}
    ends = starter_ends(sorted(hosts), subject.get("ClusterId"), subject.get("QDate"))
    runs = (run for of_host in ends.values() for run in of_host if run["token"] == attempt.token)
    gone = {run["node"] for run in runs if _is_long_past(run["at"])}
    return bool(gone) and gone >= attempt.members.keys()
