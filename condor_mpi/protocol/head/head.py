"""Node 0's decisions: the life of one attempt, and the events that it is fed."""

from __future__ import annotations

import signal

from condor_mpi.model.errors import CondorMpiError, Problem
from condor_mpi.model.files.paths import NOTHING_LEFT
from condor_mpi.model.hints import Any
from condor_mpi.model.outcome import FAILED, FINISHED, LOST, REFUSED, SIGNALLED, STOPPED, Outcome
from condor_mpi.model.values import plural
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.head.attempt import Attempt, Facts
from condor_mpi.protocol.head.files.checkpoints import Checkpoints
from condor_mpi.protocol.head.files.transfers import pass_on
from condor_mpi.protocol.head.phases import meeting, preparing
from condor_mpi.protocol.head.phases.leaving import Leaving
from condor_mpi.protocol.head.phases.running import Running
from condor_mpi.protocol.head.programs import plan_programs
from condor_mpi.protocol.head.signals import Signalling
from condor_mpi.protocol.head.usage import JobUsage
from condor_mpi.protocol.ports import HeadPort
from condor_mpi.protocol.tasks import Deadline, Task, Tasks

_LAST_WORDS = 1 << 14  # how many of the last bytes of stdout and of stderr are remembered


class Head:
    def __init__(self, facts: Facts, port: HeadPort, tasks: Tasks) -> None:
        self._port, self._tasks = port, tasks
        self.attempt = Attempt(facts, port, tasks)
        self._nodes = self.attempt.nodes
        self.job_usage = JobUsage(self.attempt)
        self._checkpoints = Checkpoints(self.attempt)
        self.running = Running(self.attempt, self.job_usage, self._checkpoints)
        self._remarks: dict[int, str] = {}
        self._meet_by = Deadline(tasks.clock, facts.options.rendezvous_timeout, from_progress=True)
        self._last_words = {messages.STDOUT: b"", messages.STDERR: b""}
        self._signalling = Signalling(self.attempt)
        self._leaving = Leaving(self.attempt, self.job_usage, self._signalling.release_by)
        tasks.start(self._life())
        tasks.start(self._nodes.keep_in_touch(facts.options.node_timeout))

    # Events.

    def joined(self, hello: messages.Hello) -> bool:
        """Admit a node that checks in. Returns False if its number is taken or out of range."""
        if hello.node in self._nodes.members or not 0 <= hello.node < self.attempt.facts.nodes:
            return False
        self._nodes.admit(hello)
        fields = ("node", "host", "slot", "cpus", "memory_bytes", "in_place")
        self._port.record("joined", **{name: getattr(hello, name) for name in fields})
        self._nodes.send(hello.node, self._leaving.release or messages.Heartbeat())
        return True

    def absent(self, node: int, problem: Problem, exit_code: int | None) -> None:
        """Take in news of a node that has not joined. An exit code means that it never will."""
        if node not in self._nodes.members:
            self._remarks[node] = problem.text
            if exit_code is not None:
                error = CondorMpiError(problem.text, exit_code, next_step=problem.next_step)
                meeting.refuse(self.attempt, node, error)

    def input_under_way(self) -> None:
        """Restart the time for checking in, as the batch system is still sending inputs."""
        self._meet_by.note_progress()

    def output_closed(self) -> None:
        """Stop the job because its stdout is a closed pipe, as in `condor-mpi run ... | head`."""
        self.attempt.conclude(Outcome(STOPPED, 128 + signal.SIGPIPE))

    def disconnected(self, node: int) -> None:
        self._nodes.lose(node, "its wrapper was killed or its connection broke")

    def received(self, node: int, message: Any) -> None:
        attempt = self.attempt
        if node in self._nodes.lost:
            return
        self._nodes.heard(node)
        if isinstance(message, messages.Answer):
            self._nodes.replied(node, message)
            if isinstance(message.value, requests.Transferred) and node in self._nodes.first_turns:
                began = self._tasks.clock.now() - self._nodes.first_turns.pop(node)
                if attempt.phase == "delivering":
                    self._port.record("uploaded", node=node, began=round(began, 3))
        elif isinstance(message, messages.Output):
            attempt.last_output = attempt.stopwatch.read()
            words = self._last_words[message.stream] + message.data[-_LAST_WORDS:]
            self._last_words[message.stream] = words[-_LAST_WORDS:]
        elif isinstance(message, messages.Heartbeat):
            if message.usage and attempt.phase in ("running", "stopping"):
                self.job_usage.latest[node] = message.usage
        elif isinstance(message, messages.Turn):
            self._nodes.turn(node, message.wanted)
        elif isinstance(message, messages.Progress):
            self._nodes.replied(node, message)
        elif isinstance(message, messages.Fetch):
            self._tasks.start(pass_on(attempt, node, message))
        elif isinstance(message, messages.Signalled):
            self._signalling.signalled(node, message)
        elif isinstance(message, messages.Warned):
            self._signalling.warned(node, message.number)
        elif isinstance(message, messages.FileNews):
            self.running.copies.receive(node, message)
        elif launch := self.running.launches.get(message.launch):
            launch.receive(node, message)

    # The attempt.

    def _life(self) -> Task[None]:
        attempt, ledger = self.attempt, self.attempt.facts.ledger
        attempt.enter("meeting")
        yield from meeting.meet(attempt, self._remarks, self._meet_by)
        if ledger.attempt > 1 and not attempt.outcome:  # all nodes are here, so rescues are over
            tidy = attempt.store.directory.tidy_rescued
            attempt.in_background("remove unfinished files", lambda: tidy(ledger.attempt))
        excess = ledger.fruitless - attempt.options.max_restarts
        delivery = None
        final = ledger.final
        if not (attempt.outcome or final) and ledger.attempt > 1 and ledger.key and excess <= 1:
            from condor_mpi.protocol.head.files.kept_results import record_kept_result

            final = yield from record_kept_result(attempt)
        if not attempt.outcome and final and excess <= 1:
            from condor_mpi.protocol.head.files.redelivery import redeliver

            delivery = yield from redeliver(attempt, final)
        if excess > 0:
            attempt.refuse(self._too_many_restarts())
        if attempt.facts.resume_from == NOTHING_LEFT:
            message = "the job that this one continues has finished, so there is nothing to run."
            attempt.conclude(Outcome(FINISHED, 0, message))
        if not attempt.outcome:
            yield from self._prepare()
        if not attempt.outcome:
            delivery = yield from self.running.run()
            outcome = yield from self._verdict()
            yield from delivery.run(outcome)
        else:
            yield from self._verdict(told=bool(delivery))
        # If even the attempt that gave up was restarted, its own stderr is the likely cause.
        yield from self._leaving.leave(delivery, self._checkpoints.exist, seal_streams=excess > 1)

    def _too_many_restarts(self) -> CondorMpiError:
        restarts = plural(self.attempt.facts.ledger.fruitless, "time")
        return CondorMpiError(
            f"giving up: the job was restarted {restarts} without getting any further "
            f"(--max-restarts {self.attempt.options.max_restarts}).",
            next_step="the job's log has the cause of each restart.",
        )

    def _prepare(self) -> Task[None]:
        attempt, running = self.attempt, self.running
        attempt.enter("preparing")
        try:
            running.programs = plan_programs(attempt)
        except CondorMpiError as error:
            attempt.refuse(error)
            return
        running.mpi = yield from preparing.prepare(attempt, running.programs)
        title = running.mpi.title if running.mpi else None
        self._port.record("layout", **running.programs.layout._asdict(), mpi=title)
        if not attempt.outcome and attempt.options.checkpoint:
            yield from self._checkpoints.restore()

    def _may_lack_a_file(self, outcome: Outcome) -> bool:
        unready = outcome.kind == REFUSED and self.attempt.phase == "preparing"
        failed = outcome.kind == FAILED and not outcome.out_of_memory
        return (failed or unready) and not self._nodes.all_in_place

    def _verdict(self, told: bool = False) -> Task[Outcome]:
        """Settle the outcome and tell the user, once the ranks' output is all in.

        `told` means that the message has been printed already, by an earlier attempt's output.
        """
        attempt = self.attempt
        assert attempt.outcome
        if attempt.outcome.kind == SIGNALLED:
            attempt.outcome = yield from self._signalling.judge(self._checkpoints.exist)
        elif not told and self._may_lack_a_file(attempt.outcome):
            from condor_mpi.protocol.head.files.unsent import with_unsent

            words = self._last_words.values()
            attempt.outcome = yield from with_unsent(attempt, attempt.outcome, *words)
        outcome = attempt.outcome
        fields = {**outcome._asdict(), "message": str(outcome.problem), "cause": outcome.message}
        self._port.record("outcome", **fields)
        for text in filter(None, ("" if told else str(outcome.problem), *self.running.remarks)):
            self._port.say(text)
        if outcome.kind in (LOST, REFUSED):
            attempt.announce(outcome.message.partition("\n")[0])
        if outcome.kind == LOST and 0 in attempt.signals:  # HTCondor then sends no stdout or stderr
            for name in ("stdout", "stderr"):
                where = attempt.facts.paths.stream(attempt.number, name)
                attempt.announce(f"this attempt's {name} is in {where}")
        return outcome
