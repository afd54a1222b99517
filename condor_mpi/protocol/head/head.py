"""Node 0's decisions: the life of one attempt, and the events that it is fed."""

from __future__ import annotations

import signal
from contextlib import suppress
from typing import Any

from condor_mpi.model.errors import OUR_FAILURE, CondorMpiError
from condor_mpi.model.layout import plan_layout
from condor_mpi.model.outcome import LOST, REFUSED, SIGNALLED, STOPPED, Outcome
from condor_mpi.model.values import plural, signal_name
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.head import meeting
from condor_mpi.protocol.head.attempt import Attempt, Facts
from condor_mpi.protocol.head.files.checkpoints import Checkpoints
from condor_mpi.protocol.head.files.delivery import Delivery
from condor_mpi.protocol.head.running import Running
from condor_mpi.protocol.head.signals import Signalling
from condor_mpi.protocol.head.usage import JobUsage
from condor_mpi.protocol.ports import HeadPort
from condor_mpi.protocol.tasks import Deadline, Task, Tasks

_LAST_WRITES = 10.0


class Head:
    def __init__(self, facts: Facts, port: HeadPort, tasks: Tasks) -> None:
        self._port, self._tasks = port, tasks
        self.attempt = Attempt(facts, port, tasks)
        self._nodes = self.attempt.nodes
        self.job_usage = JobUsage(self.attempt)
        self._checkpoints = Checkpoints(self.attempt)
        self.running = Running(self.attempt, self.job_usage, self._checkpoints)
        self._remarks: dict[int, str] = {}
        self._signalling = Signalling(self.attempt)
        self._release: messages.Release | None = None
        tasks.start(self._life())
        tasks.start(self._nodes.keep_in_touch(facts.options.node_timeout))

    # Events.

    def joined(self, hello: messages.Hello) -> bool:
        """Returns False for a node that has no place in this attempt."""
        if hello.node in self._nodes.members or not 0 <= hello.node < self.attempt.facts.nodes:
            return False
        self._nodes.admit(hello)
        fields = ("node", "host", "slot", "cpus", "memory_bytes", "in_place")
        self._port.record("joined", **{name: getattr(hello, name) for name in fields})
        self._nodes.send(hello.node, self._release or messages.Heartbeat())
        return True

    def refuse(self, error: CondorMpiError) -> None:
        """Node 0 has found, before the meeting, that the job cannot run."""
        self.attempt.conclude(Outcome(REFUSED, error.exit_code, str(error)))

    def absent(self, node: int, text: str, exit_code: int | None) -> None:
        """News of a node that has not joined. With an exit code, it never will."""
        if node not in self._nodes.members:
            self._remarks[node] = text
            if exit_code is not None:
                meeting.refuse(self.attempt, node, CondorMpiError(text, exit_code))

    def output_closed(self) -> None:
        """As after `condor-mpi run ... | head`, which ends any other program too."""
        self.attempt.conclude(Outcome(STOPPED, 128 + signal.SIGPIPE))

    def disconnected(self, node: int) -> None:
        self._nodes.lose(node, "its wrapper was killed or its connection broke")

    def received(self, node: int, message: Any) -> None:
        attempt = self.attempt
        if node in self._nodes.lost:
            return
        self._nodes.heard(node)
        if isinstance(message, messages.Answer):
            self._nodes.answered(node, message)
            if isinstance(message.value, requests.Uploaded) and node in self._nodes.first_turns:
                began = self._tasks.clock.now() - self._nodes.first_turns.pop(node)
                if attempt.phase == "delivering":
                    self._port.record("uploaded", node=node, began=round(began, 3))
        elif isinstance(message, messages.Output):
            attempt.last_output = attempt.stopwatch.read()
        elif isinstance(message, messages.Heartbeat):
            if message.usage and attempt.phase in ("running", "stopping"):
                self.job_usage.latest[node] = message.usage
        elif isinstance(message, messages.Turn):
            self._nodes.turn(node, message.wanted)
        elif isinstance(message, messages.Progress):
            attempt.progress[node] = message
        elif isinstance(message, messages.Signalled):
            self._signalling.signalled(node, message)
        elif isinstance(message, messages.Warned):
            self._signalling.warned(node, message.number)
        elif launch := self.running.launches.get(message.launch):
            launch.receive(node, message)

    # The attempt.

    def _life(self) -> Task[None]:
        attempt, ledger = self.attempt, self.attempt.facts.ledger
        attempt.enter("meeting")
        yield from meeting.meet(attempt, self._remarks)
        excess = ledger.fruitless - attempt.options.max_restarts
        delivery = None
        if not attempt.outcome and ledger.final and excess <= 1:
            from condor_mpi.protocol.head.files.redelivery import redeliver

            delivery = yield from redeliver(attempt, ledger.final)
        if excess > 0:
            attempt.conclude(self._too_many_restarts())
        if not attempt.outcome:
            yield from self._prepare()
        if not attempt.outcome:
            delivery = yield from self.running.run()
            outcome = yield from self._verdict()
            yield from delivery.run(outcome)
        else:
            yield from self._verdict(told=bool(delivery))
        # If even the attempt that gave up was restarted, its own stderr is the likely cause.
        yield from self._leave(delivery, seal_streams=excess > 1)

    def _too_many_restarts(self) -> Outcome:
        ledger = self.attempt.facts.ledger
        message = (
            f"giving up: the job was restarted {plural(ledger.fruitless, 'time')} without getting "
            f"any further (--max-restarts {self.attempt.options.max_restarts}).\n"
            "Next: the job's log has the cause of each restart."
        )
        return Outcome(REFUSED, OUR_FAILURE, message)

    def _prepare(self) -> Task[None]:
        attempt, running = self.attempt, self.running
        attempt.enter("preparing")
        cpus = [member.cpus for _, member in sorted(self._nodes.members.items())]
        try:
            running.layout = plan_layout(cpus, attempt.options)
        except CondorMpiError as error:
            self.refuse(error)
            return
        running.mpi = yield from meeting.prepare(attempt)
        title = running.mpi.title if running.mpi else None
        self._port.record("layout", **running.layout._asdict(), mpi=title)
        if not attempt.outcome and attempt.options.checkpoint:
            yield from self._checkpoints.restore()

    def _verdict(self, told: bool = False) -> Task[Outcome]:
        """Settle the outcome and tell the user, now that the ranks have had their say."""
        attempt = self.attempt
        assert attempt.outcome
        if attempt.outcome.kind == SIGNALLED:
            attempt.outcome = yield from self._signalling.judge(self._checkpoints.exist)
        outcome = attempt.outcome
        self._port.record("outcome", **outcome._asdict())
        for text in filter(None, ("" if told else outcome.message, *self.running.remarks)):
            self._port.say(text)
        if outcome.kind in (LOST, REFUSED):
            attempt.announce(outcome.message.partition("\n")[0])
        if outcome.kind == LOST and 0 in attempt.signals:  # HTCondor then leaves them behind
            for name in ("stdout", "stderr"):
                where = attempt.facts.paths.stream(attempt.number, name)
                attempt.announce(f"this attempt's {name} is in {where}")
        return outcome

    def _leave(self, delivery: Delivery | None, seal_streams: bool) -> Task[None]:
        """All is written before any node goes: to the batch system, one exit may end them all."""
        attempt, port = self.attempt, self._port
        assert attempt.outcome
        outcome, complaints = attempt.outcome, delivery.complaints if delivery else []
        if port.unwritten():
            complaints.append(port.unwritten())
        for text in complaints:
            port.say(text)
        in_place = all(member.in_place for member in self._nodes.members.values())
        if delivery and not attempt.signals and not in_place:
            room = yield from attempt.at_home(
                attempt.store.check_room, Deadline(self._tasks.clock, delivery.deadline.left + 2)
            )
            if not room.done and room.trouble:  # the batch system would fail too, and restart us
                seal_streams = True
                complaints.append(f"the job's stdout and stderr cannot be written: {room.trouble}")
                port.say(complaints[-1])
        exit_code = yield from self._sign_off(outcome, complaints)
        self._release = messages.Release(exit_code, seal_streams)
        release_by = self._signalling.release_by
        for node in self._nodes.present[1:]:
            self._nodes.send(node, self._release)
        yield from self._tasks.until(lambda: self._nodes.alone or release_by.passed, _LAST_WRITES)
        if not exit_code and 0 in attempt.signals:  # HTCondor now leaves our stdout behind
            exit_code = yield from self._sign_off(outcome, [])
        port.leave(exit_code, seal_streams)

    def _sign_off(self, outcome: Outcome, complaints: list[str]) -> Task[int]:
        """Settle the job's exit code, and write it down everywhere."""
        attempt, port = self.attempt, self._port
        exit_code, reason = outcome.exit_code, outcome.message
        if not exit_code and (stop := attempt.signals.get(0)):
            exit_code, name = 128 + stop.number, signal_name(stop.number)
            reason = f"the program had finished, but the job was stopped by {name} before its end."
            logs = f"`condor-mpi logs {attempt.facts.paths.job}` has its stdout and stderr."
            complaints = [*complaints, f"{reason}\nNext: {logs}"]
            port.say(reason)
        elif not exit_code and complaints:
            exit_code, reason = OUR_FAILURE, complaints[0]
        requeue = outcome.kind == LOST and self._checkpoints.exist
        port.record("ended", exit_code=exit_code, complaints=complaints, requeue=requeue)
        attempt.phase = "leaving"

        def last_words() -> None:
            attributes: dict[str, bool | float | str] = {**self.job_usage.attributes()}
            if reason or attempt.number > 1:
                attributes["CondorMpiReason"] = reason
            if attempt.options.checkpoint:
                attributes["CondorMpiRequeue"] = requeue
            with suppress(OSError):
                usage = self.job_usage.total
                attempt.store.note("ended", attempt=attempt.number, requeue=requeue, usage=usage)
            if len(self._nodes.members) < attempt.facts.nodes:
                attempt.store.close_meeting(exit_code)
            attempt.store.publish(attributes)
            for text in complaints:
                attempt.store.announce(text)

        written, release_by = port.background(last_words), self._signalling.release_by
        yield from self._tasks.until(
            lambda: (written.done and port.flushed()) or release_by.passed, _LAST_WRITES
        )
        return exit_code
