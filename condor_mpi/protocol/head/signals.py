"""What the signals that nodes have been sent mean for the job as a whole."""

from __future__ import annotations

from functools import partial

from condor_mpi.model.errors import OUR_FAILURE
from condor_mpi.model.outcome import LOST, SIGNALLED, STARTS_AGAIN, Outcome
from condor_mpi.model.values import signal_name, some
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.stop_deadlines import StopDeadlines
from condor_mpi.protocol.tasks import Deadline, Task

_SAME_WARNING = 1.0  # seconds within which several nodes' signals are one signal
_SAME_STOP = 3.0  # seconds within which the batch system's stop signal reaches all nodes


class Signalling:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._nodes = attempt, attempt.nodes
        self._port, self._tasks = attempt.port, attempt.tasks
        self._warnings: dict[int, tuple[float, set[int]]] = {}
        self._others_signalled = Deadline(attempt.tasks.clock)
        self.release_by = Deadline(attempt.tasks.clock)  # the latest time to let the nodes exit

    def warned(self, node: int, number: int) -> None:
        """Pass a warning signal on to all ranks, only once if several nodes got it together."""
        now = self._tasks.clock.now()
        when, nodes = self._warnings.get(number, (now, {node}))
        if node in nodes or now - when > _SAME_WARNING:
            self._warnings[number] = now, {node}
            self._attempt.tell_nodes("warn the ranks", requests.Signal(number, echo=True))
            self._port.record("signal", signal=signal_name(number), cause=f"node {node}")
        else:
            nodes.add(node)

    def signalled(self, node: int, message: messages.Signalled) -> None:
        """Handle a node's stop signal: end the attempt, and shorten the deadlines to fit."""
        attempt, first = self._attempt, not self._attempt.signals
        attempt.signals.setdefault(node, message)
        times = StopDeadlines.of(message.seconds_left, attempt.grace)
        if times.grace < attempt.grace and attempt.phase in ("running", "stopping"):
            halt = requests.Halt(requests.EVERY_LAUNCH, message.number, times.grace)
            attempt.tell_nodes("shorten the grace", halt)
        attempt.grace = times.grace
        attempt.answers_due.shorten(times.answers)
        self._nodes.cutoff.shorten(times.cutoff)
        self.release_by.shorten(times.release)
        self._others_signalled.shorten(min(_SAME_STOP, times.cutoff))
        attempt.conclude(Outcome(SIGNALLED, 128 + message.number))
        if first:
            self._port.record("stop-signal", signal=signal_name(message.number), node=node)
            note = partial(attempt.store.note, "stopped", attempt=attempt.number)
            attempt.in_background("note the stop", note)

    def judge(self, has_checkpoint: bool) -> Task[Outcome]:
        """Decide whether the whole job was stopped, or only some of its nodes.

        A stop of the whole job reaches every node. An eviction reaches only the nodes of one host.
        """
        signals = self._attempt.signals

        def whole_job() -> bool:
            by_hand = 0 in signals and not signals[0].eviction
            return by_hand or (0 in signals and self._nodes.all_among(signals))

        yield lambda: whole_job() or self._others_signalled.passed
        node, first = next(iter(signals.items()))
        name = signal_name(first.number)
        if whole_job():
            return Outcome(SIGNALLED, 128 + first.number, f"the job was stopped by {name}.")
        was = "were" if len(signals) > 1 else "was"
        if self._attempt.facts.is_group:
            message = (
                f"{some(map(self._nodes.name, signals))} {was} evicted or held ({name}), "
                "which ends this attempt."
            )
            return Outcome(LOST, OUR_FAILURE, message, node, next_step=STARTS_AGAIN)
        how = f"{was} evicted by its host" if first.eviction else f"{was} told to stop"
        advice = (
            "with the checkpoint template's `on_exit_remove` it goes on from its checkpoint."
            if has_checkpoint
            else "submit it again; with --checkpoint it would go on from where it was."
        )
        ended = "the job"
        if 0 in signals:
            ended = "this attempt"
            advice = (
                f"nothing, as HTCondor restarts it. If under WAIT_FOR_ALL it does not: {advice}"
            )
        elif first.eviction and not has_checkpoint:
            advice = f"unless HTCondor restarts it, as it may under WAIT_FOR_ALL, {advice}"
        message = f"{some(map(self._nodes.name, signals))} {how} ({name}), which ends {ended}."
        return Outcome(LOST, OUR_FAILURE, message, node, next_step=advice)
