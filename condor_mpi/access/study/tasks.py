"""Where an array's tasks stand, from the queue and from DAGMan's event logs."""

from __future__ import annotations

import re
import signal
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from condor_mpi.access.follow.record import read_from
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import value
from condor_mpi.access.study.attributes import ROUND
from condor_mpi.access.study.folder import StudyFolder

STATES = ("succeeded", "failed", "removed", "cancelled", "held", "running", "idle", "waiting")
UNSUCCESSFUL, IN_QUEUE = STATES[1:4], STATES[4:7]
_EVENT = re.compile(rb"(?ms)^(00[059]) \((\d+)\.0+\.\d+\) (.*?)^\.\.\.$")
_SUBMITTED, _TERMINATED = b"000", b"005"


@dataclass(frozen=True)
class TaskStatus:
    """One task of an array.

    `state` is `waiting` until the task is queued as `job`, and then `idle`, `running` or `held`. It
    ends as `succeeded`, `failed`, `removed`, or `cancelled` if it was never queued.
    """

    value: str
    folder: str | None
    state: str
    job: str | None
    exit_code: int | None


@dataclass(frozen=True)
class ArrayStatus:
    """An array at one moment. `counts` has the number of tasks in each state.

    `failed` has the tasks that `retry` would queue. `after` has the jobs that the array still waits
    for. `reason` says why tasks were cancelled.
    """

    array: str
    name: str
    ended: bool
    counts: dict[str, int]
    failed: list[TaskStatus]
    tasks: list[TaskStatus]
    after: list[str]
    reason: str | None


class _Log:
    """Reads one round's event log as it grows: which job each task became, and how it ended.

    Only events for an id that ends in `.0` count. In a group, that member is node 0.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self.clusters: dict[int, int] = {}  # by task
        self.ends: dict[int, tuple[str, int]] = {}  # by cluster

    def update(self) -> None:
        data = read_from(self._path, self._offset)
        whole = data[: data.rfind(b"\n...\n") + 5] if b"\n...\n" in data else b""
        self._offset += len(whole)
        for code, cluster, text in _EVENT.findall(whole):
            if code == _SUBMITTED:
                if task := re.search(rb'DAG ?Node(?:Name)? ?[:=] "?t(\d+)', text):
                    self.clusters[int(task[1])] = int(cluster)
            elif found := re.search(rb"termination \((return value|signal) (\d+)\)", text):
                exit_code = int(found[2]) + 128 * (found[1] == b"signal")
                self.ends[int(cluster)] = "failed" if exit_code else "succeeded", exit_code
            elif code != _TERMINATED:
                self.ends.setdefault(int(cluster), ("removed", 128 + signal.SIGTERM))


class Tasks:
    def __init__(self, study: StudyFolder) -> None:
        self._study, self._logs = study, dict[int, _Log]()

    def status(self) -> ArrayStatus:
        """Read the queue, and then the logs. A task that has left the queue is in them by then."""
        ads = schedd.queued(self._study.constraint, ["JobStatus", ROUND])
        plan, states = self._study.load(), dict[int, list[int]]()
        for ad in ads:
            states.setdefault(value(ad, "ClusterId"), []).append(value(ad, "JobStatus"))
        rounds = {value(ad, ROUND): value(ad, "JobStatus") for ad in ads}
        live = {number: its for number, its in rounds.items() if its != schedd.COMPLETED}
        latest = {task: n for n, tasks in enumerate(plan.rounds, 1) for task in tasks}
        for number in set(latest.values()):
            self._logs.setdefault(number, _Log(self._study.task_log(number))).update()
        tasks = []
        for task, number in sorted(latest.items()):
            cluster, log = self._logs[number].clusters.get(task, 0), self._logs[number]
            state, code = log.ends.get(cluster, ("", None))
            if not state and cluster:
                state = _in_queue(states.get(cluster, ()), number in live)
            unqueued = "held" if live.get(number) == schedd.HELD else "waiting"
            state = state or (unqueued if number in live else "cancelled")
            folder, job = (plan.folders[task] if plan.folders else None), f"{cluster}.0"
            tasks.append(
                TaskStatus(plan.values[task], folder, state, job if cluster else None, code)
            )
        counts = Counter(task.state for task in tasks)
        failed = [task for task in tasks if task.state in UNSUCCESSFUL]
        ended = len(failed) + counts["succeeded"] == len(tasks)
        last_log = f"{self._study.dag(len(plan.rounds))}.dagman.out"
        usual = f"the array was removed, or HTCondor refused them; see {last_log}"
        return ArrayStatus(
            array=self._study.id,
            name=plan.name,
            ended=ended,
            counts={state: counts[state] for state in STATES if counts[state]},
            failed=failed,
            tasks=tasks,
            after=[] if ended or plan.folders else [one.id for one in plan.after],
            reason=(plan.failure or usual) if counts["cancelled"] else None,
        )


def _in_queue(statuses: list[int] | tuple[()], has_dagman: bool) -> str:
    """The state of a task that the log shows as queued and not ended, from its JobStatus values.

    If it has none while DAGMan runs, it may have been queued since we read the queue.
    """
    if not statuses:
        return "idle" if has_dagman else "removed"
    if schedd.HELD in statuses:
        return "held"
    return "idle" if schedd.IDLE in statuses else "running"
