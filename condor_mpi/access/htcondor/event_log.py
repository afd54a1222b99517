"""Read a job's event log: which runs were cut short, and what the wrappers wrote there.

The event log is the file in which HTCondor notes when a job starts and ends. A *run* is one start
of the job as that log shows it. Each run has a *shadow*, which is the process on the access point
that looks after the job and logs its events.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from condor_mpi.access.htcondor import schedd

_SUBMITTED, _STARTED, _EVICTED, _TERMINATED, _BROKEN, _HELD = 0, 1, 4, 5, 7, 12
_MESSAGE, _RELEASED, _NODE_STARTED, _ERROR, _LEASE_OVER = 8, 13, 14, 21, 24
_NODE_LOST = "This job cannot reconnect"  # HTCondor 25.5 and later log this as an eviction
_ZONE_STEP = 15 * 60  # time zones differ by multiples of this


@dataclass
class Run:
    """One start of a job, and how it ended.

    `how` is `evicted`, `requeued`, `held`, `broken` or `ended`, and `reason` is HTCondor's text. A
    shadow that is killed logs no end. Then `how` is empty, and `end` is the last sign of life.
    """

    start: float | None = None
    end: float = 0.0
    how: str = ""
    reason: str = ""
    host: str | None = None
    hosts: dict[int, str] = field(default_factory=dict)  # by node
    addresses: dict[str, str] = field(default_factory=dict)  # host names by IP address

    @property
    def named_host(self) -> str | None:
        """The host whose address appears in `reason`, if there is one."""
        return next((host for at, host in self.addresses.items() if f"<{at}:" in self.reason), None)


def host_of(slot: str) -> str:
    return slot.rpartition("@")[2]


def _is_start(event: Any) -> bool:
    """Whether the event is the start of one node.

    The start of a whole parallel job does not count, as it may be logged after node 0's messages.
    """
    return int(event.type) in (_NODE_STARTED, _STARTED) and "SlotName" in event


def _is_new(start: Any, sandboxes: dict[int, tuple[str, str]]) -> bool:
    """Whether this start is not a repeat of the node's last one. Notes it in `sandboxes`.

    A shadow that has reconnected after a crash of the schedd logs the same start again.
    """
    folder = start.get("ExecuteProps", {}).get("CondorScratchDir", "")
    node, place = start.get("Node", 0), (start["SlotName"], folder)
    before, sandboxes[node] = sandboxes.get(node), place
    return place != before or not folder


class EventLog:
    """The events of the job whose ad this is. The file is read once, when it is first needed."""

    def __init__(self, ad: schedd.ClassAd | None) -> None:
        self._get = partial(schedd.value, ad)

    def _read_cluster(self) -> Iterator[Any]:
        log = self._get("UserLog") or self._get("DAGManNodesLog")
        path = os.path.join(self._get("Iwd", ""), log or "")
        if not log or not os.path.isfile(path) or not os.access(path, os.R_OK):
            return
        htcondor = schedd.bindings()
        try:
            for event in htcondor.JobEventLog(path).events(stop_after=0):
                if event.cluster == self._get("ClusterId"):
                    yield event
        except (htcondor.HTCondorException, OSError, ValueError):
            pass  # in a damaged log, the events before the damage are still of use

    def _timed(self) -> Iterator[tuple[int, Any]]:
        """Yield each event with its time, corrected for the schedd's time zone.

        The log has the schedd's local time, which need not be the reader's. The difference shows
        when the time of submission in the log is compared with the one in the ad (`QDate`).
        """
        zone = 0
        for event in self._read_cluster():
            # Only proc 0 counts, as the cluster's other jobs may be logged much later.
            if int(event.type) == _SUBMITTED and not event.proc:
                apart = self._get("QDate", event.timestamp) - event.timestamp
                zone = round(apart / _ZONE_STEP) * _ZONE_STEP
            yield event.timestamp + zone, event

    @cached_property
    def _events(self) -> list[tuple[int, Any]]:
        """This job's events with their times, without the starts that were logged twice."""
        events: list[tuple[int, Any]] = []
        sandboxes: dict[int, tuple[str, str]] = {}  # by node
        parallel = self._get("JobUniverse") == schedd.PARALLEL
        for at, event in self._timed():
            if not parallel and event.proc != self._get("ProcId", event.proc):
                continue
            if int(event.type) == _SUBMITTED:  # an earlier job may have had its number
                events.clear()
                sandboxes.clear()
            if not _is_start(event) or _is_new(event, sandboxes):
                events.append((at, event))
        return events

    def messages(self) -> list[str]:
        """What the wrappers of the last run wrote to the log."""
        # A run that still fetches its input has logged no start, so its start date tells which
        # messages are older. For a job that has ended, that date is of no use: it may be the date
        # of a second shadow, which only logged the end.
        running = self._get("JobStatus") == schedd.RUNNING
        began = self._get("JobCurrentStartDate", 0) if running else 0
        texts: list[str] = []
        for at, event in self._events:
            if _is_start(event) and not event.get("Node"):
                texts.clear()
            elif int(event.type) == _MESSAGE and at >= began:
                texts += re.findall(r"^condor-mpi: (.*)", event.get("Info", ""))
        return texts

    def broken_runs(self) -> list[Run]:
        """The runs that were cut short or were followed by another start, the oldest first."""
        runs: list[Run] = []
        run, code = Run(), _SUBMITTED
        for at, event in self._events:
            before, code = code, int(event.type)
            if (before, code) == (_LEASE_OVER, _EVICTED):  # two events for one end
                continue
            if _is_start(event):
                if event.get("Node", 0) in run.hosts:
                    runs.append(run)
                    run = Run()
                run.start, run.end = run.start or at, at
                host = run.hosts[event.get("Node", 0)] = host_of(event["SlotName"])
                if address := re.match(r"<(.+?):\d+[?>]", event.get("ExecuteHost", "")):
                    run.addresses[address[1]] = host
            elif code == _TERMINATED:
                run.how = "ended"
            elif code == _ERROR:
                run.reason = event.get("ErrorMsg", "")
                run.host = host_of(event.get("ExecuteHost", ""))
            elif code == _RELEASED and run.start and not run.how:
                run.how, run.reason, run.end = "held", "its shadow did not log why", at
            elif code == _HELD and not run.start:
                if runs and at - runs[-1].end <= 2:  # a hold is logged after its eviction
                    runs[-1].how, runs[-1].reason = "held", event.get("HoldReason", "")
            elif code in (_EVICTED, _BROKEN, _HELD, _LEASE_OVER):
                evicted = "requeued" if event.get("TerminatedAndRequeued") else "evicted"
                run.how = {_EVICTED: evicted, _HELD: "held"}.get(code, "broken")
                said = (event.get(name) for name in ("Reason", "HoldReason", "Message"))
                run.reason, run.end = next(filter(None, said), run.reason), at
                if run.reason == _NODE_LOST:
                    run.how = "broken"
                runs.append(run)
                run = Run()
        idle = self._get("JobStatus") == schedd.IDLE
        over_by = self._get("EnteredCurrentStatus" if idle else "JobCurrentStartDate", 0)
        return [*runs, run] if run.start and run.end < over_by else runs
