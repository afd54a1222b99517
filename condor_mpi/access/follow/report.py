"""Account for a job: how it ended, where its time went, and what it used."""

from __future__ import annotations

import time
from dataclasses import dataclass

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.record import Attempt, program_cpu
from condor_mpi.access.follow.restarts import Restart, restarts_of
from condor_mpi.access.follow.status import current_attempt, status_of
from condor_mpi.access.htcondor.event_log import EventLog
from condor_mpi.access.records.undelivered import waiting_names
from condor_mpi.model.files.lines import Line
from condor_mpi.model.outcome import FINISHED


@dataclass(frozen=True)
class Span:
    """A stretch of one phase, in seconds since 1970."""

    phase: str
    start: float
    end: float


@dataclass(frozen=True)
class Used:
    """What processes used, with all their children."""

    cpu_seconds: float
    user_seconds: float
    system_seconds: float
    peak_memory_bytes: int
    wall_seconds: float


@dataclass(frozen=True)
class RankReport(Used):
    """What one rank used."""

    rank: int


@dataclass(frozen=True)
class NodeReport(Used):
    """What one node did and used in one attempt.

    `cpus` and `memory_bytes` are the size of its slot. `lost` says why it was lost, if it was.
    `timeline` has the attempt's phases, and may also have an `uploading` span.
    """

    node: int
    host: str
    cpus: int
    memory_bytes: int
    cpu_efficiency: float | None
    lost: str | None
    timeline: list[Span]
    ranks: list[RankReport]


@dataclass(frozen=True)
class Failure:
    """The first thing that went wrong in an attempt. `kind` is like an attempt's `outcome`."""

    kind: str
    message: str
    node: int | None
    host: str | None
    rank: int | None
    stderr_tail: str
    out_of_memory: bool


@dataclass(frozen=True)
class AttemptReport(Used):
    """How one attempt went, and what it used.

    `outcome` is the `kind` of the run record's `outcome` event. With no such event it is `running`,
    or `interrupted` if the attempt was cut short. `cpu_efficiency` is the share of the slots' CPUs
    that the program kept busy while it ran. `imbalance` is by how much the busiest rank's CPU time
    exceeds the mean: 0.5 is 50%.
    """

    attempt: int
    start: float
    end: float
    outcome: str
    exit_code: int | None
    failure: Failure | None
    complaints: list[str]
    mpi: str | None
    phase_seconds: dict[str, float]
    cpu_efficiency: float | None
    imbalance: float | None
    checkpoints: list[float]
    files_delivered: int
    bytes_delivered: int
    nodes: list[NodeReport]


@dataclass(frozen=True)
class Report(Used):
    """How a job went. Usage is over all attempts. `outcome` and `failure` are the last attempt's.

    `waiting` lists the files that are in the run record, and not in the job's directory.
    `gathering_slot_seconds` adds up how long a group's members had a slot while others had none.
    """

    job: str
    state: str
    exit_code: int | None
    outcome: str | None
    failure: Failure | None
    command: list[str]
    queued_seconds: float | None
    phase_seconds: dict[str, float]
    cpu_efficiency: float | None
    imbalance: float | None
    attempts: list[AttemptReport]
    waiting: list[str]
    gathering_slot_seconds: float | None = None


def _used(line: Line) -> Line:
    return {name: line.get(name, 0) for name in Used.__dataclass_fields__}


def _spans(attempt: Attempt, end: float) -> list[Span]:
    phases = attempt.phases()
    ends = [*(start for _, start in phases[1:]), end]
    return [Span(name, start, max(start, stop)) for (name, start), stop in zip(phases, ends)]


def _totals(parts: list[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for name, seconds in parts:
        totals[name] = round(totals.get(name, 0) + seconds, 3)
    return totals


def _node(attempt: Attempt, member: Line, usage: Line, spans: list[Span]) -> NodeReport:
    node = member["node"]
    lost = next((line for line in attempt.all("node-lost") if line["node"] == node), {})
    first, last = member["time"], lost.get("time", float("inf"))
    timeline = [
        Span(span.phase, max(span.start, first), min(span.end, last))
        for span in spans
        if span.end >= first and span.start <= last
    ] + [
        Span("uploading", line["time"] - line["began"], line["time"])
        for line in attempt.all("uploaded")
        if line["node"] == node
    ]
    offered = usage.get("wall_seconds", 0) * member["cpus"]
    return NodeReport(
        **_used(usage),
        node=node,
        host=member["host"],
        cpus=member["cpus"],
        memory_bytes=member["memory_bytes"],
        cpu_efficiency=_efficiency(program_cpu(usage), offered),
        lost=lost.get("why"),
        timeline=timeline,
        ranks=[RankReport(**_used(rank), rank=rank["rank"]) for rank in usage.get("ranks", ())],
    )


def _failure(attempt: Attempt, restart: Restart | None) -> Failure | None:
    outcome = attempt.last("outcome")
    if restart and (restart.out_of_memory or not attempt.last("ended")):
        where = restart.node, restart.host, None
        return Failure("interrupted", restart.cause, *where, "", restart.out_of_memory)
    if not outcome or outcome["kind"] == FINISHED:
        return None
    node = outcome.get("node")
    return Failure(
        outcome["kind"],
        outcome["message"],
        node,
        attempt.members.get(-1 if node is None else node, {}).get("host"),
        outcome.get("rank"),
        outcome["stderr_tail"],
        outcome["out_of_memory"],
    )


def _efficiency(cpu_seconds: float, offered: float) -> float | None:
    return round(cpu_seconds / offered, 4) if offered > 0.001 else None


def _offered(wall_seconds: float, nodes: list[NodeReport]) -> float:
    """The CPU seconds that the nodes' slots could have given in this time."""
    return wall_seconds * sum(node.cpus for node in nodes)


def _attempt(
    attempt: Attempt, restart: Restart | None, now: float | None, fresh_usage: Line | None
) -> AttemptReport:
    """Report on one attempt. `now` is the current time if it is running, and otherwise None."""
    ended, delivered = attempt.last("ended"), attempt.last("delivered")
    end = max(attempt.last_seen, 0 if ended else now or (restart.time if restart else 0))
    usage, spans = fresh_usage or next(reversed(attempt.usages), {}), _spans(attempt, end)
    by_node = {line["node"]: line for line in usage.get("nodes", ())}
    nodes = [_node(attempt, m, by_node.get(n, {}), spans) for n, m in attempt.members.items()]
    ranks = [rank.cpu_seconds for node in nodes for rank in node.ranks if rank.rank >= 0]
    used = _used(usage)
    return AttemptReport(
        **used,
        attempt=attempt.number,
        start=attempt.began,
        end=end,
        outcome=attempt.last("outcome").get("kind", "running" if now else "interrupted"),
        exit_code=ended.get("exit_code"),
        failure=_failure(attempt, restart),
        complaints=ended.get("complaints", []),
        mpi=attempt.last("layout").get("mpi"),
        phase_seconds=_totals([(span.phase, span.end - span.start) for span in spans]),
        cpu_efficiency=_efficiency(program_cpu(usage), _offered(used["wall_seconds"], nodes)),
        imbalance=round(max(ranks) * len(ranks) / sum(ranks) - 1, 4) if sum(ranks) > 0 else None,
        checkpoints=[line["time"] for line in attempt.all("checkpoint")],
        files_delivered=delivered.get("files", 0),
        bytes_delivered=delivered.get("bytes", 0),
        nodes=nodes,
    )


def report_of(info: JobInfo, fresh_usage: Line | None) -> Report:
    now, status, running = time.time(), status_of(info), current_attempt(info)
    restarts = {restart.attempt: restart for restart in restarts_of(info, EventLog(info.ad))}
    attempts = [
        _attempt(each, None, now, fresh_usage)
        if each is running
        else _attempt(each, restarts.get(each.number), None, None)
        for each in info.attempts()
    ]
    used = {name: sum(getattr(each, name) for each in attempts) for name in _used({})}
    used["peak_memory_bytes"] = max((each.peak_memory_bytes for each in attempts), default=0)
    if not attempts:  # the record was deleted, but the ad has the totals
        used["cpu_seconds"] = info.get("CondorMpiCpuSeconds", 0)
        used["wall_seconds"] = info.get("CondorMpiWallSeconds", 0)
        used["peak_memory_bytes"] = int(info.get("CondorMpiPeakMemoryMB", 0)) << 20
    offered = [_offered(each.wall_seconds, each.nodes) for each in attempts]
    busy = [seconds * (each.cpu_efficiency or 0) for each, seconds in zip(attempts, offered)]
    submitted, started = info.get("QDate"), info.get("JobStartDate")
    log = info.group.log if info.group else None
    if log and attempts:  # a group may have given back its first slot without running
        started = attempts[0].start
    return Report(
        **{name: round(total, 3) for name, total in used.items()},
        job=info.id,
        state=status.state,
        exit_code=status.exit_code,
        outcome=attempts[-1].outcome if attempts else None,
        failure=attempts[-1].failure if attempts else None,
        command=status.command,
        queued_seconds=started - submitted if started and submitted else None,
        phase_seconds=_totals([part for each in attempts for part in each.phase_seconds.items()]),
        cpu_efficiency=_efficiency(sum(busy), sum(offered)),
        imbalance=next((a.imbalance for a in attempts[::-1] if a.imbalance is not None), None),
        attempts=attempts,
        gathering_slot_seconds=round(log.slot_seconds(now), 1) if log and log.tries else None,
        waiting=[] if running else waiting_names(info.record),
    )
