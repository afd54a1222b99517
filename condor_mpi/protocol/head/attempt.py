"""What all parts of the head share during one attempt: its facts, its outcome and its clocks."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from condor_mpi.model.commands.blocks import Block
from condor_mpi.model.commands.job_script import JobScript
from condor_mpi.model.errors import OUR_FAILURE, CondorMpiError
from condor_mpi.model.files.ledger import Ledger
from condor_mpi.model.files.manifest import Entry, OutputRules
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.model.hints import Any, Callable, TypeVar
from condor_mpi.model.options import RunOptions
from condor_mpi.model.outcome import LOST, REFUSED, STARTS_AGAIN, WAITING, Outcome
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.protocol.head.nodes import NodeError, Nodes, Round
from condor_mpi.protocol.messages import Signalled
from condor_mpi.protocol.ports import HeadPort, OnRetry
from condor_mpi.protocol.stop_deadlines import FOR_ANSWERS
from condor_mpi.protocol.tasks import (
    NEVER,
    Condition,
    Deadline,
    GaveUp,
    Stopwatch,
    Task,
    Tasks,
    never,
    unless,
)

T = TypeVar("T")
_AFTER_A_VISIT = 5.0


class StoreError(Exception):
    """Work on the access point was not done. `trouble` is why it was being retried, if it was."""

    def __init__(self, why: object, trouble: str = "") -> None:
        super().__init__(why)
        self.trouble = trouble


class Facts(NamedTuple):
    """What is known when the attempt starts."""

    options: RunOptions
    command: Sequence[str]
    nodes: int
    slots: Sequence[str]
    ledger: Ledger  # what earlier attempts have noted in the spool
    rules: OutputRules
    paths: RecordPaths
    blocks: Sequence[Block] = ()  # the `queue` statements, if there are several and they are known
    script: JobScript | None = None  # if the command runs one that can be read
    is_script_guessed: bool = False  # --script was not given
    merged: Collection[str] = ()  # the checksums of the files that earlier jobs have merged
    is_group: bool = False  # the batch system restarts the job only if we ask it to
    task: str = ""  # its value, if the job is a task of an array
    resume_from: str = ""  # the folder of another job's checkpoint, or NOTHING_LEFT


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
        self.answers_due = Deadline(tasks.clock)  # when nodes must answer, after a stop signal
        self.signals: dict[int, Signalled] = {}  # by node
        self.saved: Sequence[Entry] = ()  # the files of the newest checkpoint
        self.since = self.number  # the first of the attempts that this one continues
        self.inputs: set[str] = set()  # the inputs' paths on the access point
        self.merged_inputs: Sequence[str] = ()  # inputs that an earlier job merged from parts
        self.visited_until: dict[int, float] = {}  # by node: until when `exec` or `shell` may read
        self.unwritten: list[object] = []  # the tasks of `in_background`, the oldest first
        self.is_returning = False  # the job goes back to the hosts of an earlier attempt
        self._announced: set[str] = set()

    @property
    def hurried(self) -> bool:
        """Whether a node has had a stop signal, so that time is short."""
        return bool(self.signals)

    def after(self, seconds: float) -> Deadline:
        return Deadline(self.tasks.clock, seconds)

    def for_files(self) -> Deadline:
        """A deadline for work on files, which may take long but must keep making progress."""
        seconds = RunOptions().delivery_time(self.stopwatch.read())
        return Deadline(self.tasks.clock, seconds, from_progress=True)

    def for_delivery(self, ran_for: float) -> Deadline:
        """The deadline for a delivery. Progress extends it, unless --transfer-timeout was given."""
        seconds = self.options.delivery_time(ran_for)
        return Deadline(self.tasks.clock, seconds, not self.options.transfer_timeout)

    def note_visit(self, nodes: Collection[int]) -> None:
        """Note that the owner's `exec` or `shell` runs on these nodes.

        The note lasts a few seconds, as reports of what that command has read can come after it.
        """
        self.visited_until.update(dict.fromkeys(nodes, self.tasks.clock.now() + _AFTER_A_VISIT))

    @property
    def has_succeeded(self) -> bool:
        return self.outcome is not None and not self.outcome.exit_code

    def decided(self) -> bool:
        return self.outcome is not None

    def ranks_are_gone(self) -> bool:
        return self.phase in ("delivering", "leaving")

    def enter(self, phase: str) -> None:
        if phase != self.phase:
            self.phase = phase
            self.port.record("phase", phase=phase)

    def conclude(self, outcome: Outcome) -> None:
        """Set the attempt's outcome, unless it has one already."""
        self.outcome = self.outcome or outcome

    def refuse(self, error: CondorMpiError, node: int | None = None, where: str = "") -> None:
        """End the attempt with this error, without starting the program."""
        message, step = where + error.message, error.next_step
        self.conclude(Outcome(REFUSED, error.exit_code, message, node, next_step=step))

    def _node_lost(self, node: int, why: str) -> None:
        if self.phase == "leaving":
            return
        self.port.record("node-lost", node=node, host=self.nodes.members[node].host, why=why)
        message = f"{self.nodes.name(node)} was lost: {why}."
        again = STARTS_AGAIN if self.facts.is_group else "submit the job again."
        step = f"{again} If it recurs on that host, tell the administrator."
        self.conclude(Outcome(LOST, OUR_FAILURE, message, node, next_step=step))

    def announce(self, text: str) -> None:
        """Tell the job's event log, which can be read while the job runs. Each text goes once."""
        if text not in self._announced and len(self._announced) < 50:
            self._announced.add(text)
            self.in_background("write to the job's log", lambda: self.store.announce(text))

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

    def drop_late_nodes(self, round_: Round) -> Task[dict[int, Any]]:
        """Wait for the answers. A node that takes too long is lost, and the rest go on."""
        if round_.deadline.passed:
            round_.deadline = self.after(self.options.node_timeout)
        was_due = self.answers_due.passed
        # A request that is sent just before `answers_due` still gets a share of the time left.
        left = self.nodes.cutoff.left
        fair = self.after(FOR_ANSWERS * left if left < NEVER else 0)
        yield from round_.wait(lambda: self.answers_due.passed and fair.passed and not was_due)
        for node in round_.waiting - {0}:
            self.nodes.lose(node, "it did not answer in time")
        return round_.answers

    def tell_nodes(self, what: str, request: object) -> None:
        """Send every node a request without waiting for the answers. A failure is only recorded."""

        def wait(round_: Round) -> Task[None]:
            try:
                yield from round_.results()
            except NodeError as error:
                self.port.record("could-not", what=what, why=error.message)

        self.tasks.start(wait(self.nodes.ask_all(request, self.for_files())))

    def on_access_point(
        self,
        work: Callable[[], T],
        deadline: Deadline,
        on_retry: OnRetry | None = None,
        give_up: Condition = never,
    ) -> Task[T]:
        """Do blocking work on the access point, and raise StoreError if it fails or is late.

        With `on_retry`, an OSError only leads to another try.
        """
        trouble = ""

        def retrying(why: str) -> None:
            nonlocal trouble
            if on_retry and why != trouble:
                on_retry(trouble := why)

        def over() -> object:
            # The last writes have a deadline of their own, which lies after the cutoff.
            too_late = self.nodes.cutoff.passed and self.phase != "leaving"
            return deadline.passed or too_late or give_up()

        try:
            return (yield from unless(over, self.port.in_thread(work, on_retry and retrying)))
        except GaveUp:
            raise StoreError(trouble or "the access point does not answer", trouble) from None
        except (OSError, CondorMpiError) as error:
            raise StoreError(error) from error
        except Exception as error:  # a fault of ours, which must not cost the user's work
            self.port.say(f"warning: node 0 failed with {error!r}. Please report this.")
            raise StoreError(repr(error)) from error

    def try_to(
        self, what: str, work: Callable[[], T], deadline: Deadline, on_retry: OnRetry | None = None
    ) -> Task[T | None]:
        """Like `on_access_point`, for optional work. A failure is recorded, and gives None."""
        try:
            return (yield from self.on_access_point(work, deadline, on_retry))
        except StoreError as error:
            self.port.record("could-not", what=what, why=str(error))
            return None

    def in_background(self, what: str, work: Callable[[], object]) -> None:
        """Queue a `try_to` behind the earlier ones. The attempt's end waits a little for them."""

        def run() -> Task[None]:
            yield lambda: self.unwritten[0] is task
            yield from self.try_to(what, work, self.for_files())
            del self.unwritten[0]

        self.unwritten.append(task := run())
        self.tasks.start(task)

    def waiting_for(self, trouble: str) -> None:
        """Tell the user which trouble the job is waiting out."""
        self.port.record("waiting", why=trouble)
        self.announce(WAITING + trouble)
