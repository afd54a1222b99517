"""Work out why a job was restarted, from its run record, its event log and its hosts.

An `Attempt` is one start of the job as the run record shows it. A `Run` is one start as HTCondor's
event log shows it. A start may be missing from either, so the two are paired by their times.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cached_property

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.record import Attempt
from condor_mpi.access.follow.status import current_attempt, state_of
from condor_mpi.access.htcondor.event_log import EventLog, Run, host_of
from condor_mpi.access.htcondor.host_history import starter_ends
from condor_mpi.model.files.lines import Line
from condor_mpi.model.outcome import LOST, describe_status
from condor_mpi.model.values import some

_NO_REASON = "Unspecified", "Job vacated by schedd"
_FROM_STARTER = "Error from "
_OUT_OF_MEMORY = re.compile(r"(?i)memory limit|out.of.memory|\bOOM\b")


@dataclass(frozen=True)
class Restart:
    """A run after which the job went back to the queue.

    `attempt` is None if the run broke before node 0 had started. `host` is None if no single host
    is to blame.
    """

    time: float
    attempt: int | None
    cause: str
    host: str | None
    node: int | None
    out_of_memory: bool


def _hosts(attempt: Attempt, run: Run) -> dict[int, str]:
    slots = dict(enumerate(map(host_of, attempt.last("attempt").get("slots", ()))))
    joined = {node: member["host"] for node, member in attempt.members.items()}
    return {**run.hosts, **slots, **joined}


def _attempts(info: JobInfo) -> list[Attempt]:
    """The record's attempts, and those of a group that ended before they had recorded anything.

    Without these, such a run would pass for a try at gathering.
    """
    found = {attempt.number: attempt for attempt in info.attempts()}
    for its in info.group.log.tries if info.group else ():
        if its.attempt and 0 in its.departed:
            head, slots = its.members[0], [one.slot for _, one in sorted(its.members.items())]
            line = {"event": "attempt", "time": head.time, "token": str(int(head.started))}
            found.setdefault(its.attempt, Attempt(its.attempt, [{**line, "slots": slots}]))
    return [found[number] for number in sorted(found)]


def _pair(info: JobInfo, log: EventLog) -> list[tuple[Attempt, Run]]:
    """Return the attempt and the run for each start that led to a restart, the oldest first.

    An attempt's token is the time at which HTCondor began the run, by the same clock as the log's.
    A run that the record lacks is paired with `Attempt(0)`.
    """
    runs, attempts, state = log.broken_runs(), _attempts(info), state_of(info)
    begins = [float(a.token) if a.token.isdecimal() else a.began for a in attempts]
    pairs = []
    for attempt, begin, until in zip(attempts, begins, [*begins[1:], float("inf")]):
        run = next((run for run in runs if begin <= (run.start or run.end) < until), None)
        if run:
            runs.remove(run)
            run.end = run.end if run.how else max(run.end, attempt.last_seen)
        over = state in ("idle", "running") and attempt is not current_attempt(info)
        called_again = begin == until  # the user's script called the wrapper again in this run
        if not called_again and (run or attempt is not attempts[-1] or over):
            pairs.append((attempt, run or Run(end=attempt.last_seen)))
    previous = info.get("JobLastStartDate")  # all that is left of a run that logged nothing
    ends = [run.end for run in (*runs, *(run for _, run in pairs))]
    if previous and previous not in begins and previous > max(ends, default=0):
        runs.append(Run(end=previous))
    pairs = sorted([*pairs, *((Attempt(0), run) for run in runs)], key=lambda pair: pair[1].end)
    if pairs and state in ("held", "removing", "removed"):  # the last end may be no restart
        # Drop the run that this hold or removal has ended. Allow two seconds, because the schedd
        # notes a removal's time once more, just after the shadow has logged its end.
        changed = info.get("EnteredCurrentStatus", 0) - 2
        last = pairs[-1][1]
        # HTCondor 25.4 and later copy a removal's reason into the eviction that it causes.
        has_own_reason = last.reason and last.reason != info.get("RemoveReason")
        evicted_for_it = last.how == "evicted" and not has_own_reason and last.end >= changed
        if last.how == "held" or evicted_for_it:
            pairs.pop()
    if info.group:  # tries at gathering are not restarts, and nor is a run after the job's end
        final = attempts[-1] if attempts and info.group.log.ending else None
        return [
            (attempt, run)
            for attempt, run in pairs
            if attempt is not final and (attempt.number or run.reason.startswith(_FROM_STARTER))
        ]
    # A run that ended normally is no restart, though HTCondor may start a second shadow to log it.
    return [pair for pair in pairs if pair[1].how != "ended"]


def _cut_short(attempt: Attempt) -> str:
    """Say why a group's member went back to the queue."""
    if attempt.last("ended") and (lost := attempt.last("node-lost")):
        return f"node {lost['node']} was lost before all output was delivered: {lost['why']}"
    if attempt.last("ended"):
        return "a member was evicted or held before all output was delivered"
    return "node 0's wrapper was killed"


def _host_to_blame(attempt: Attempt) -> str | None:
    blamed = attempt.last("node-lost") if attempt.last("ended") else attempt.members.get(0, {})
    return blamed.get("host")


class _Inquiry:
    """Finds the cause of each restart. The hosts are asked at most once, and only if needed."""

    def __init__(self, info: JobInfo, log: EventLog) -> None:
        self._info, self.pairs = info, _pair(info, log)

    @cached_property
    def _ends(self) -> dict[str, list[Line]]:
        hosts = {host for pair in self.pairs for host in _hosts(*pair).values()}
        cluster, submitted = self._info.get("ClusterId"), self._info.get("QDate")
        return starter_ends(sorted(hosts), cluster, submitted) if hosts and submitted else {}

    def cause(self, attempt: Attempt, run: Run) -> tuple[str, str | None, int | None]:
        """The cause, with the host and the node to blame."""
        outcome, ended = attempt.last("outcome"), attempt.last("ended")
        hosts = _hosts(attempt, run)
        node, said = outcome.get("node"), outcome.get("message", "").partition("\n")[0]
        host = None if node is None else hosts.get(node)
        if group := self._info.group:
            its = next((one for one in group.log.tries if one.attempt == attempt.number), None)
            if its and its.was_held and run.how != "held":
                return its.hold or "it was held, and released again", None, None
            if outcome.get("kind") == LOST and run.how != "held":
                return said, host, node
            if run.how == "requeued":
                return _cut_short(attempt), _host_to_blame(attempt), None
        if run.how == "held":
            return f"it was held: {run.reason}", None, None
        if run.how == "evicted" and run.reason and not run.reason.startswith(_NO_REASON):
            return run.reason, run.host or run.named_host, None
        if run.how in ("", "broken") and (killed := self._killed_starter(attempt, run)):
            return killed
        by_itself = ended and not attempt.was_signalled
        if run.how == "requeued" or (not run.how and by_itself and self._end_was_seen(attempt)):
            code = f" with {ended['exit_code']}" if ended else ""
            return f"it ended{code} and was run again{f': {said}' * bool(said)}", host, node
        if outcome.get("kind") == LOST:
            return said, host, node
        if run.how == "evicted" or attempt.was_signalled:
            how = (
                "condor_vacate_job or condor_suspend" if run.how else "a hold or condor_vacate_job"
            )
            return f"all its nodes were evicted, probably by {how}", None, None
        if run.named_host:
            return "the connection to the access point broke", run.named_host, None
        silent = sorted(set(hosts.values()) - self._ends.keys())
        if silent and self._ends:
            cause = f"the access point lost touch with a node, and {some(silent)} does not answer"
            return cause, silent[0] if len(silent) == 1 else None, None
        if self._ends:
            return "a connection to the access point broke, or HTCondor failed there", None, None
        if not silent:
            return "it was cut short before node 0 had started, and no log says why", None, None
        return f"it was cut short, and its hosts ({some(silent)}) do not say why", None, None

    def _end_was_seen(self, attempt: Attempt) -> bool:
        """Whether HTCondor counted the attempt's end. True if that cannot be told.

        The job's shadow may have died after the wrapper's end, before it could report that end.
        """
        info = self._info
        later = [each for each in info.attempts() if each.number > attempt.number]
        before, *after = (each.last("attempt").get("completions") for each in (attempt, *later))
        counted = info.get("NumJobCompletions") if info.get("RequeueReason") else 0
        now = after[0] if after else counted
        return before is None or now is None or bool(now > before)

    def _is_of(self, token: str, attempt: Attempt, run: Run) -> bool:
        """Whether a starter with this token belongs to this run.

        A run that left no record has no token to compare, so it is recognised by when it began.
        """
        if attempt.token or not token.isdecimal():
            return token == attempt.token
        before = max((other.end for _, other in self.pairs if other.end < run.end), default=0)
        return int(before) <= int(token) <= (run.start or run.end)

    def _killed_starter(self, attempt: Attempt, run: Run) -> tuple[str, str, int] | None:
        for host, ends in sorted(self._ends.items()):
            for end in ends:
                if self._is_of(end["token"], attempt, run) and os.WIFSIGNALED(end["status"]):
                    how = describe_status(-os.WTERMSIG(end["status"]))
                    return f"HTCondor's starter for node {end['node']} {how}", host, end["node"]
        return None


def restarts_of(info: JobInfo, log: EventLog) -> list[Restart]:
    inquiry, restarts = _Inquiry(info, log), []
    for attempt, run in inquiry.pairs:
        cause, host, node = inquiry.cause(attempt, run)
        memory = attempt.last("outcome").get("out_of_memory") or _OUT_OF_MEMORY.search(run.reason)
        cause = " ".join(cause.split()).rstrip(".")
        restarts.append(Restart(run.end, attempt.number or None, cause, host, node, bool(memory)))
    return restarts
