"""Keep a job off the hosts that have made it restart, if the others are enough."""

from __future__ import annotations

import time

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.restarts import restarts_of
from condor_mpi.access.htcondor import fit, schedd, slots
from condor_mpi.access.htcondor.event_log import EventLog
from condor_mpi.access.htcondor.schedd import ClassAd, value
from condor_mpi.model.ads import quote, split_list

_HOSTS, _UNTIL = "CondorMpiAvoid", "CondorMpiAvoidUntil"
# The other hosts may be busy for days. So hosts are avoided only for this long for each restart.
_SECONDS = 600
_NOT_THE_HOSTS = "failure at access point"  # as HTCondor reports a missing input
_CLAUSE = f"time() > MY.{_UNTIL} || !stringListIMember(TARGET.Machine, MY.{_HOSTS})"


def avoided_hosts(job: ClassAd) -> list[str]:
    return split_list(value(job, _HOSTS, "")) if value(job, _UNTIL, 0) > time.time() else []


def without_avoidance(job: ClassAd) -> ClassAd:
    """A copy of the ad that avoids no host. It shows where the job can run in the end."""
    copy = schedd.bindings().classad.ClassAd(repr(job))
    copy[_UNTIL] = 0
    return copy


def avoid_failing_hosts(job: ClassAd) -> None:
    """Edit the job's Requirements so that it avoids the hosts that have made it restart.

    A host is avoided only if the job still fits the rest. The host that failed last is tried first.
    """
    every = restarts_of(info := JobInfo.of_ad(job, True), EventLog(job))
    # The hosts of a finished attempt have its kept copies, which only they can deliver.
    finished = {attempt.number for attempt in info.attempts() if attempt.has_computed}
    blamed = (one for one in every if one.host and one.attempt not in finished)
    restarts = [one for one in blamed if _NOT_THE_HOSTS not in one.cause]
    until = int(restarts[-1].time) + _SECONDS * len(restarts) if restarts else None
    if until in (None, value(job, _UNTIL)):
        return
    pool, plain, hosts = slots.slots_for(job), without_avoidance(job), list[str]()
    for host in dict.fromkeys(str(restart.host).lower() for restart in reversed(restarts)):
        left = [slot for slot in pool if slot.host.lower() not in (*hosts, host)]
        if not fit.explain_among(plain, left):
            hosts.append(host)
    changes = {_HOSTS: quote(",".join(hosts)), _UNTIL: str(until)}
    if _HOSTS not in (requirements := repr(job.lookup("Requirements"))):
        changes["Requirements"] = f"({requirements}) && ({_CLAUSE})"
    schedd.edit(f"ClusterId == {value(job, 'ClusterId')}", changes)
    schedd.reschedule()
