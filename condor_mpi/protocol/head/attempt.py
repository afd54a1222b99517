"""What all parts of the head share during one attempt: its facts, its verdict and its clocks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Callable, TypeVar

from condor_mpi.model.errors import OUR_FAILURE
from condor_mpi.model.files.ledger import Ledger
from condor_mpi.model.files.manifest import OutputRules
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.model.options import RunOptions
from condor_mpi.model.outcome import LOST, WAITING, Outcome
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.protocol.head.nodes import Nodes, Round
from condor_mpi.protocol.messages import Progress, Signalled
from condor_mpi.protocol.ports import HeadPort
from condor_mpi.protocol.tasks import NEVER, Condition, Deadline, Pending, Stopwatch, Task, Tasks

T = TypeVar("T")


class Facts(NamedTuple):
    options: RunOptions
    command: Sequence[str]
    nodes: int
    slots: Sequence[str]
    ledger: Ledger
    rules: OutputRules
    paths: RecordPaths


class Attempt:
    def __init__(self, facts: Facts, port: HeadPort, tasks: Tasks) -> None:
        self.facts, self.port, self.tasks = facts, port, tasks
        self.options, self.number, self.store = facts.options, facts.ledger.attempt, port.store
        self.nodes = Nodes(port, tasks, self.options.max_uploads, self._node_lost)
        self.outcome: Outcome | None = None
        self.grace = self.options.grace
        self.stopwatch = Stopwatch(tasks.clock)
        self.phase = ""
        self.last_output = 0.0  # on the stopwatch
        # After a stop signal: when nodes must have answered, and when all work must be dropped.
        self.answers_due = Deadline(tasks.clock)
        self.cutoff = Deadline(tasks.clock)
        self.signals: dict[int, Signalled] = {}  # by node
        self.progress: dict[int, Progress] = {}  # of uploads, by node
        self._announced: set[str] = set()

    @property
    def hurried(self) -> bool:
        return bool(self.signals)

    def enter(self, phase: str) -> None:
        if phase != self.phase:
            self.phase = phase
            self.port.record("phase", phase=phase)

    def conclude(self, outcome: Outcome) -> None:
        """The first cause decides."""
        self.outcome = self.outcome or outcome

    def _node_lost(self, node: int, why: str) -> None:
        if self.phase == "leaving":
            return
        self.port.record("node-lost", node=node, host=self.nodes.members[node].host, why=why)
        message = (
            f"{self.nodes.name(node)} was lost: {why}.\n"
            "Next: submit the job again. If it recurs on that host, tell the administrator."
        )
        self.conclude(Outcome(LOST, OUR_FAILURE, message, node))

    def announce(self, text: str) -> None:
        """Tell the job's event log, which can be read while the job runs. Each text goes once."""
        if text not in self._announced and len(self._announced) < 50:
            self._announced.add(text)
            self.port.background(lambda: self.store.announce(text))

    def while_undecided(self, condition: Condition, timeout: float = NEVER) -> Task[bool]:
        """Wait for the condition. Returns False if the attempt's outcome is decided first."""
        yield from self.tasks.until(lambda: self.outcome or condition(), timeout)
        return not self.outcome and bool(condition())

    def run_for(self, seconds: float) -> Task[bool]:
        """Wait until the stopwatch shows `seconds`. Returns False if the run ends first."""
        while not self.outcome and self.stopwatch.read() < seconds:
            yield from self.while_undecided(lambda: self.stopwatch.running)
            left = max(seconds - self.stopwatch.read(), 0.001)
            yield from self.while_undecided(lambda: not self.stopwatch.running, left)
        return not self.outcome

    def gather(self, requests: Mapping[int, object], deadline: Deadline) -> Task[Round]:
        """Ask, and go on without the nodes that take too long."""
        return self.collect(self.nodes.ask(requests), deadline)

    def collect(self, round_: Round, deadline: Deadline) -> Task[Round]:
        limits = [limit for limit in (deadline, self.answers_due) if not limit.passed]
        yield from self.tasks.until(
            lambda: round_.done() or self.cutoff.passed or any(limit.passed for limit in limits),
            NEVER if limits and not deadline.passed else self.options.node_timeout,
        )
        for node in round_.waiting - {0}:
            self.nodes.lose(node, "it did not answer in time")
        return round_

    def gather_all(self, request: object, deadline: Deadline) -> Task[Round]:
        return self.gather(dict.fromkeys(self.nodes.present, request), deadline)

    def at_home(
        self, work: Callable[[], T], deadline: Deadline, persist: bool = True
    ) -> Task[Pending[T]]:
        """Do something on the access point, saying in the event log what holds it up."""
        pending = self.port.background(work, persist)

        def over() -> bool:
            return pending.done or deadline.passed or self.cutoff.passed

        while not over():
            if trouble := pending.trouble:
                self.waiting_for(trouble)
            yield lambda: over() or pending.trouble != trouble
        return pending

    def waiting_for(self, trouble: str) -> None:
        self.port.record("waiting", why=trouble)
        self.announce(WAITING + trouble)
