"""Where a job stands, from its ad (its attributes in the schedd) and its run record."""

from __future__ import annotations

import fcntl
import os
import re
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.record import Attempt, program_cpu
from condor_mpi.access.follow.removals import unstated_reason
from condor_mpi.access.follow.stuck_shadow import is_plainly_stuck
from condor_mpi.access.groups.cluster import Gathering, Group, size_of
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.study.attributes import NEVER_RAN
from condor_mpi.model.errors import UsageError
from condor_mpi.model.files.lines import Line
from condor_mpi.model.options import split_command

ENDED = ("completed", "removed", "vanished")
_STATES = {
    schedd.IDLE: "idle",
    schedd.HELD: "held",
    schedd.REMOVED: "removed",
    schedd.COMPLETED: "completed",
}
_RATE_OVER = 10.0  # seconds over which the speed of a delivery is measured
_TO_LEAVE = 30.0  # seconds after the `ended` event in which output may still be on its way


@dataclass(frozen=True)
class NodeStatus:
    """A node that has checked in. `cpus_busy` is how many CPUs it is using, if that is known."""

    node: int
    host: str
    cpus: int
    ranks: int | None
    cpu_seconds: float | None
    cpus_busy: float | None
    peak_memory_bytes: int | None


@dataclass(frozen=True)
class Delivery:
    """Output on its way to the job's directory. `waiting_for` is whatever holds it up."""

    bytes_sent: int
    bytes_total: int
    bytes_per_second: float | None
    waiting_for: str | None


@dataclass(frozen=True)
class Status:
    """A job at one moment.

    `state` is `idle`, `running`, `held`, `removing`, `completed`, `removed`, or `vanished` for a
    job that left no word of its end. While it is `running`, `phase` is `starting`, `meeting`,
    `preparing`, `running`, `suspended`, `stopping`, `delivering` or `leaving`. `since` is when the
    phase, or else the state, began. `attempt` is 0 before the first. Usage is the last attempt's.
    A group is `idle` until all its members have a slot. Meanwhile `gathering` says how far it is.
    `after` lists the jobs that an `idle` job still waits for.
    """

    job: str
    state: str
    phase: str | None
    since: float | None
    attempt: int
    exit_code: int | None
    reason: str | None
    name: str | None
    command: list[str]
    nodes_wanted: int | None
    nodes: list[NodeStatus]
    cpu_seconds: float | None
    cpus_busy: float | None
    delivery: Delivery | None
    record: str
    gathering: Gathering | None = None
    after: list[str] = field(default_factory=list)

    @property
    def ended(self) -> bool:
        return self.state in ENDED


def _group_state(info: JobInfo, group: Group, of_node_0: str) -> str:
    """The state of a whole group, given that node 0 is `idle` or `running`."""
    if group.is_being_removed:
        return "removing"
    if group.first_held is not None:
        return "held"
    if info.suspended:
        return "running"
    is_under_way = info.last_attempt().token == str(info.get("JobCurrentStartDate"))
    return of_node_0 if is_under_way or group.has_all_slots or group.log.ending else "idle"


def state_of(info: JobInfo) -> str:
    """The job's `Status.state`. With no ad, it is inferred from the record and the spool."""
    if info.waits_for:
        return "idle"
    if info.ad is not None:
        state = _STATES.get(info.get("JobStatus"), "running")
        if state in ("idle", "running") and info.group:
            return _group_state(info, info.group, state)
        leaving = state == "removed" and info.queued and not is_plainly_stuck(info)
        return "removing" if leaving else state
    last, spool = info.last_attempt(), info.spool()
    present = spool is not None and os.path.isdir(spool.folder) and not _died(info, spool.folder)
    if end := last.last("ended"):
        in_queue = present and info.ran_under_htcondor  # only HTCondor's ids have a "#"
        if in_queue and (last.was_signalled or end["requeue"]):
            return "idle"
        if not present or abs(time.time() - end["time"]) > _TO_LEAVE:
            return "completed"
    return "running" if present else "vanished"


def _died(info: JobInfo, spool: str) -> bool:
    """Whether node 0 of a job outside HTCondor is known to have died.

    Such a node 0 locks its spool before it joins, so a free lock means that it is gone. Only a
    process on the same host can tell.
    """
    if not info.header() or info.ran_under_htcondor:
        return False
    if info.last_attempt().members.get(0, {}).get("host") != os.uname().nodename:
        return False
    with suppress(OSError):
        folder = os.open(spool, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        finally:
            os.close(folder)
    return False


def current_attempt(info: JobInfo) -> Attempt | None:
    """The attempt that is running, or None.

    Just after a restart, the record's last attempt is still the old one, and does not count.
    """
    last, started = info.last_attempt(), info.get("JobCurrentStartDate")
    if not last.events or state_of(info) != "running":
        return None
    if info.group and info.group.log.ending:  # node 0 may run again, only to hand over its stdout
        return last
    return None if started and last.token.isdecimal() and int(last.token) < started else last


def _exit_code(info: JobInfo, state: str, last: Attempt) -> int | None:
    if state == "removed":
        return int(
            last.last("outcome")["exit_code"] if last.was_signalled else 128 + signal.SIGTERM
        )
    if state != "completed":
        return None
    if info.get("ExitBySignal"):
        return 128 + int(info.get("ExitSignal", 0))
    code: int | None = info.get("ExitCode", last.last("ended").get("exit_code"))
    return code


def held_ad(info: JobInfo) -> schedd.ClassAd | None:
    """The ad that says why a held job is held."""
    first = info.group.first_held if info.group else None
    return info.ad if first is None else first


def _reason(info: JobInfo, state: str, last: Attempt) -> str | None:
    if (removal := info.get("RemoveReason", "")).startswith(NEVER_RAN):
        removal = removal.rpartition(" (by user ")[0] or removal  # it was not the user's doing
    elif member := re.search(rf"fired when job \({info.get('ClusterId')}\.(\d+)\)", removal):
        removal = f"with its whole group, of which member {member[1]} went first"
    elif "OtherJobRemoveRequirements" in removal:
        removal = "together with another job that it belongs to"
    reasons = {
        "held": schedd.value(held_ad(info), "HoldReason"),
        "removing": removal,
        "removed": removal or unstated_reason(info),
        "completed": last.last("outcome").get("message")
        or next(iter(last.last("ended").get("complaints", ())), None)
        or info.get("CondorMpiReason"),
    }
    return reasons.get(state) or None


def _submitted_command(info: JobInfo) -> list[str]:
    """The program and its arguments, read from the job's ad.

    In an ad's arguments, single quotes group words, and two of them inside a group stand for one.
    """
    words = re.findall(r"(?:[^\s']|'(?:[^']|'')*')+", info.get("Arguments", ""))
    words = [re.sub(r"'((?:[^']|'')*)'", lambda m: m[1].replace("''", "'"), w) for w in words]
    words = words or info.get("Args", "").split()
    with suppress(UsageError):
        return split_command(words)[1]
    return words


def _delivery(attempt: Attempt) -> Delivery | None:
    if not (listed := attempt.last("listed")):
        return None
    start = {"time": listed["time"], "bytes_sent": 0, "bytes_total": listed["bytes"]}
    steps = [start, *(e for e in attempt.all("progress") if e["time"] >= listed["time"])]
    now = steps[-1]
    then = next((e for e in reversed(steps) if now["time"] - e["time"] >= _RATE_OVER), start)
    seconds, news = now["time"] - then["time"], attempt.last("waiting", "progress", "listed")
    stuck = news["event"] == "waiting" or (news["event"] == "progress" and news["waiting"])
    return Delivery(
        now["bytes_sent"],
        now["bytes_total"],
        (now["bytes_sent"] - then["bytes_sent"]) / seconds if seconds > 0 else None,
        attempt.last("waiting").get("why") if stuck else None,
    )


def _busy(now: Line, before: Line, seconds: float) -> float | None:
    """How many CPUs the program kept busy on average, between two readings of its usage."""
    if not now or seconds <= 0:
        return None
    return round(max(0.0, (program_cpu(now) - program_cpu(before)) / seconds), 2)


def status_of(info: JobInfo, fresh_usage: Line | None = None) -> Status:
    """Work out the status from the ad that `info` already has, and from the run record.

    CPU use is measured between the latest reading of the usage and one at least 2 s older.
    """
    state, recorded, running = state_of(info), info.last_attempt(), current_attempt(info)
    last = running or (Attempt(0) if state == "running" else recorded)
    phase, since = None, info.get("EnteredCurrentStatus")
    if state == "running" and info.suspended:
        phase, since = "suspended", None
    elif running:
        phase = "leaving" if running.last("ended") else running.phase
        since = next((at for _, at in reversed(running.phases())), running.began)
    elif state == "running":
        phase = "starting"
    elif since is None and last.events:
        since = last.last_seen

    usages = [*last.usages, *([fresh_usage] if fresh_usage else [])]
    usage = usages[-1] if usages else {}
    wall = usage.get("wall_seconds", 0)
    before: Line = next((u for u in reversed(usages) if wall - u["wall_seconds"] >= 2), {})
    seconds = wall - before.get("wall_seconds", 0) if phase == "running" else 0
    used, used_before = ({n["node"]: n for n in u.get("nodes", ())} for u in (usage, before))
    counts = dict(enumerate(last.last("layout").get("counts", ())))
    nodes = [
        NodeStatus(
            node,
            member["host"],
            member["cpus"],
            counts.get(node),
            used.get(node, {}).get("cpu_seconds"),
            _busy(used.get(node, {}), used_before.get(node, {}), seconds),
            used.get(node, {}).get("peak_memory_bytes"),
        )
        for node, member in last.members.items()
    ]
    header, group, is_gathering = info.header(), info.group, state == "idle" and not info.waits_for
    return Status(
        job=info.id,
        state=state,
        phase=phase,
        since=min(since, time.time()) if since else None,
        attempt=recorded.number + (state == "running" and not running),
        exit_code=_exit_code(info, state, last),
        reason=_reason(info, state, last),
        name=info.get("JobBatchName"),
        command=header.get("command") or _submitted_command(info),
        nodes_wanted=header.get("nodes", size_of(info.ad) or info.get("MaxHosts")),
        nodes=nodes,
        cpu_seconds=usage.get("cpu_seconds"),
        cpus_busy=_busy(usage, before, seconds),
        delivery=_delivery(last) if phase in ("stopping", "delivering") else None,
        record=str(info.record.folder),
        gathering=group.gathering() if is_gathering and group and not group.log.ending else None,
        after=info.waits_for,
    )
