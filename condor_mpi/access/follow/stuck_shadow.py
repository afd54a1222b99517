"""Spot a parallel job whose shadow waits for ever for nodes that have exited.

The *shadow* is HTCondor's process on the access point for one running job. A *starter* is its
process on a host for one node. The shadow gets stuck if it is told to stop just as a node exits, or
to vacate while one fetches its input. It ends that transfer, and the starter exits in silence. A
`periodic_vacate` rule in the submit file does not help, as a parallel job's shadow ignores it.
"""

from __future__ import annotations

import time
from collections.abc import Collection

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.record import Attempt
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.event_log import host_of
from condor_mpi.access.htcondor.host_history import starter_ends

_STUCK_AFTER = 45
MISSED_END = "nodes have ended, but HTCondor's shadow has missed that and waits for them."


def stuck_attempt(info: JobInfo) -> Attempt | None:
    """The attempt whose end the shadow has missed, or None. It is number 0 if node 0 never started.

    This may ask the job's hosts, which takes seconds if one is down.
    """
    attempt = _ended_attempt(info)
    if attempt and (_was_stopped_long_ago(info) or _starters_are_gone(info, attempt)):
        return attempt
    return None


def is_plainly_stuck(info: JobInfo) -> bool:
    """Whether the shadow can be seen to be stuck without asking the job's hosts."""
    return _was_stopped_long_ago(info) and _ended_attempt(info) is not None


def _was_stopped_long_ago(info: JobInfo) -> bool:
    """Whether the job was held or removed so long ago that every node must have been killed.

    A job that was vacated has no status by which to tell that.
    """
    stopped = info.get("JobStatus") in (schedd.HELD, schedd.REMOVED)
    return stopped and _is_long_past(info.get("EnteredCurrentStatus", 0))


def _ended_attempt(info: JobInfo) -> Attempt | None:
    """The attempt of the job's present shadow, if it ended long ago. The job may be idle.

    If the shadow is old and node 0 has recorded nothing under it, that is `Attempt(0)`.
    """
    if not info.parallel_shadow_began:
        return None
    token = str(info.get("JobCurrentStartDate"))
    if not (its := [each for each in info.attempts() if each.token == token]):
        return Attempt(0) if _is_long_past(info.parallel_shadow_began) else None
    ended = (each for each in its if each.last("ended"))
    return next((each for each in ended if _is_long_past(each.last("ended")["time"])), None)


def _is_long_past(moment: float) -> bool:
    return time.time() - moment > _STUCK_AFTER


def _starters_are_gone(info: JobInfo, attempt: Attempt) -> bool:
    """Whether the hosts report that every node's starter ended long ago.

    The attempt's end does not prove that. A large stdout, a script or a node that came late may
    outlast node 0's wrapper.
    """
    token = str(info.get("JobCurrentStartDate"))
    slots = attempt.last("attempt").get("slots") or info.get("AllRemoteHosts", "").split(",")
    hosts = dict(enumerate(map(host_of, slots)))
    hosts.update({node: member["host"] for node, member in attempt.members.items()})

    def are_gone(nodes: Collection[int]) -> bool:
        asked = sorted({hosts[node] for node in nodes})
        ends = starter_ends(asked, info.get("ClusterId"), info.get("QDate"))
        runs = (run for of_host in ends.values() for run in of_host if run["token"] == token)
        return {run["node"] for run in runs if _is_long_past(run["at"])} >= set(nodes)

    # Node 0 comes first, to spare all other hosts while a large input is under way.
    return (bool(attempt.number) or are_gone([0])) and are_gone(hosts)
