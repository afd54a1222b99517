"""The decisions of every node, node 0 included: obey the head, and act alone if it is lost."""

from __future__ import annotations

from contextlib import suppress

from condor_mpi.lean import signal
from condor_mpi.model.errors import OUR_FAILURE, CondorMpiError, Problem
from condor_mpi.model.hints import Any, Protocol
from condor_mpi.model.options import RunOptions
from condor_mpi.model.outcome import NodeUsage
from condor_mpi.model.values import format_duration, signal_name
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.stop_deadlines import StopDeadlines, heartbeat_interval
from condor_mpi.protocol.tasks import Condition, Deadline, GaveUp, Task, Tasks, unless
from condor_mpi.protocol.worker.stopping import Processes, Stopping

# How long a node whose ranks have ended waits for a silent head. HTCondor itself restarts a job
# whose node is cut off for 300 s.
_WITH_FINISHED_RANKS = 330
_LAST_WORDS = 5


class WorkerPort(Protocol):
    @property
    def processes(self) -> Processes: ...

    def send(self, message: object) -> None: ...

    def follow(self, order: Any) -> None:
        """Carry out a message that has no answer."""

    def perform(self, request: Any) -> Task[Any]: ...

    def transfer(
        self, id_: int, request: requests.Upload | requests.Download, cancelled: Condition
    ) -> Task[requests.Transferred]:
        """Upload or download. Once cancelled, it soon returns what has arrived."""

    def usage(self) -> NodeUsage | None: ...

    def go_alone(self) -> None:
        """Stop waiting for anything from the head."""

    def rescue(self) -> Task[str]:
        """Deliver the output under names that no other node uses. Returns a text for the user."""

    def report(self, text: str) -> Task[None]:
        """Tell the user without the head's help."""

    def leave(self, exit_code: int, seal_streams: bool) -> None: ...


class Worker:
    def __init__(self, node: int, options: RunOptions, port: WorkerPort, tasks: Tasks) -> None:
        self._node, self._options, self._port, self._tasks = node, options, port, tasks
        self._stopping = Stopping(port.processes, tasks)
        self._heard = tasks.clock.now()
        self._patience = options.node_timeout
        self._lost = ""  # why the head counts as lost, if it does
        self._release: messages.Release | None = None
        self._leave_by = Deadline(tasks.clock)
        self._signal = 0
        self._started = False
        self._awaited: set[int] = set()  # requests whose answers are still wanted
        self._delivery = 0  # the id of the output's upload, which goes on if the head is lost
        self._undelivered = "time ran out"  # why not all of it has arrived
        tasks.start(self._life())
        tasks.start(self._keep_in_touch())

    def heard(self) -> None:
        self._heard = self._tasks.clock.now()

    def disconnected(self, why: str = "its wrapper ended or its connection broke") -> None:
        self._lost = self._lost or why

    def received(self, message: Any) -> None:
        self.heard()
        if self._lost or isinstance(message, messages.Heartbeat):
            return
        if isinstance(message, messages.Release):
            self._release = message
        elif isinstance(message, messages.Patience):
            self._patience = message.seconds
        elif isinstance(message, messages.Ask):
            self._take(*message)
        elif isinstance(message, messages.Cancel):
            self._awaited.discard(message.id)
        elif not (isinstance(message, messages.Start) and self._signal):
            self._started = self._started or isinstance(message, messages.Start)
            self._port.follow(message)

    def signalled(self, number: int, eviction: bool, seconds_left: float) -> None:
        """Handle a stop signal. The ranks get it at once, as the head may be slow or gone."""
        times = StopDeadlines.of(seconds_left, self._options.grace)
        self._leave_by.shorten(times.leave)
        self._stopping.kill_by.shorten(times.grace)
        self._stopping.give_up_by.shorten(times.quiet)
        self._port.send(messages.Signalled(number, eviction, seconds_left))
        if not self._signal:
            self._signal = number
            self._tasks.start(self._halt(number))

    def _halt(self, number: int) -> Task[None]:
        yield from self._stopping.halt(requests.EVERY_LAUNCH, number, self._options.grace)

    def _take(self, id_: int, request: Any) -> None:
        if isinstance(request, requests.Halt):
            self._tasks.start(self._always_answer(id_, self._stopping.halt(*request)))
        elif isinstance(request, requests.CleanUp):
            self._tasks.start(self._always_answer(id_, self._stopping.clean_up(*request)))
        else:
            self._awaited.add(id_)
            if isinstance(request, requests.Upload) and request.is_output:
                self._delivery = id_
            self._tasks.start(self._answer(id_, request))

    def _always_answer(self, id_: int, ending: Task[object]) -> Task[None]:
        """Answer a Halt or CleanUp. It cannot be cancelled, and an error fails the whole node."""
        self._port.send(messages.Answer(id_, (yield from ending)))

    def _answer(self, id_: int, request: Any) -> Task[None]:
        try:
            self._port.send(messages.Answer(id_, (yield from self._perform(id_, request))))
        except GaveUp:
            self._port.send(messages.Answer(id_, None, Problem("it was cancelled"), OUR_FAILURE))
        except CondorMpiError as error:
            self._port.send(messages.Answer(id_, None, error.problem, error.exit_code))
        except Exception as error:
            problem = Problem(str(error) or repr(error))
            self._port.send(messages.Answer(id_, None, problem, OUR_FAILURE))
        self._awaited.discard(id_)

    def _perform(self, id_: int, request: Any) -> Task[object]:
        def cancelled() -> bool:
            return id_ not in self._awaited

        if isinstance(request, (requests.Upload, requests.Download)):
            done = yield from self._port.transfer(id_, request, cancelled)
            if id_ == self._delivery and len(done.checksums) == len(request.entries):
                self._undelivered = ""
            elif id_ == self._delivery:
                self._undelivered = done.problem or self._undelivered
            return done
        if isinstance(request, (requests.Pause, requests.Signal)):
            # These are never cancelled. Each must reach the ranks, and in order, or a late one
            # could leave them frozen.
            return (yield from self._port.perform(request))
        return (yield from unless(cancelled, self._port.perform(request)))

    def _keep_in_touch(self) -> Task[None]:
        interval = heartbeat_interval(self._options.node_timeout)
        while True:
            before = self._tasks.clock.now()  # as in `Nodes.keep_in_touch`
            if (yield from self._tasks.until(lambda: self._lost, interval)):
                return
            self._port.send(messages.Heartbeat(self._port.usage()))
            patience = self._patience
            if self._started and not self._port.processes.busy(requests.EVERY_LAUNCH):
                patience = max(patience, _WITH_FINISHED_RANKS)
            if self._node and before - self._heard > patience:
                self.disconnected(f"nothing was heard from it for {format_duration(patience)}")

    def _life(self) -> Task[None]:
        yield lambda: self._release or self._lost or self._leave_by.passed
        if self._release:
            self._port.leave(*self._release)
            return
        self._awaited &= {self._delivery}
        self._port.go_alone()
        if self._lost:
            who = f"node {self._node} lost node 0" if self._node else "node 0 gave up the others"
            text = f"{who}: {self._lost}."
            account = yield from self._save_what_we_can()
        else:
            text = f"node {self._node} leaves, as its time after {signal_name(self._signal)} is up."
            account = ""
        report = self._port.report(f"{text} {account}".strip())
        with suppress(GaveUp, OSError):  # stderr has it, if the job's log does not
            yield from self._tasks.within(_LAST_WORDS, report, lambda: self._leave_by.passed)
        self._port.leave(128 + self._signal if self._signal else OUR_FAILURE, False)

    def _save_what_we_can(self) -> Task[str]:
        """Without the head, stop the ranks and deliver the output. Returns a text for the user."""
        grace = self._options.grace
        yield from self._stopping.halt(requests.EVERY_LAUNCH, signal.SIGTERM, grace)
        yield from self._stopping.clean_up(requests.EVERY_LAUNCH, grace)
        if not (self._started or self._delivery):
            return ""
        timeout = self._options.delivery_time(self._tasks.clock.now())
        try:
            return (
                yield from self._tasks.within(
                    timeout, self._deliver(), lambda: self._leave_by.passed
                )
            )
        except Exception as error:
            self._awaited.clear()
            return f"Not all of its output has arrived: {str(error) or 'time ran out'}."

    def _deliver(self) -> Task[str]:
        if not self._delivery:
            return (yield from self._port.rescue())
        yield lambda: not self._awaited
        if self._undelivered:
            raise CondorMpiError(self._undelivered)
        return "Its output has arrived."
