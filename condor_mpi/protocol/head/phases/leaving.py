"""The end of an attempt: settle the exit code, write it down, and let the nodes go.

Everything is written before any node exits, because the batch system may end all nodes when one
exits. A *complaint* is a problem with the delivery, which turns a success into a failure.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from condor_mpi.model.errors import OUR_FAILURE, Problem
from condor_mpi.model.outcome import FAILED, FINISHED, LOST, SIGNALLED, Outcome
from condor_mpi.model.values import signal_name
from condor_mpi.protocol.head.attempt import Attempt, StoreError
from condor_mpi.protocol.head.files.delivery import Delivery
from condor_mpi.protocol.head.usage import JobUsage
from condor_mpi.protocol.messages import Patience, Release
from condor_mpi.protocol.tasks import Deadline, Task

_LAST_WRITES = 10.0


class Leaving:
    def __init__(self, attempt: Attempt, job_usage: JobUsage, release_by: Deadline) -> None:
        self._attempt, self._job_usage, self._release_by = attempt, job_usage, release_by
        self.release: Release | None = None

    def leave(
        self, delivery: Delivery | None, has_checkpoint: bool, seal_streams: bool
    ) -> Task[None]:
        attempt, port, nodes = self._attempt, self._attempt.port, self._attempt.nodes
        assert attempt.outcome
        outcome, complaints = attempt.outcome, delivery.complaints if delivery else []
        complaints += filter(None, [port.unwritten()])
        for complaint in complaints:
            port.say(str(complaint))
        if delivery and not attempt.signals and not nodes.all_in_place:
            deadline = attempt.after(delivery.deadline.left + 2)
            try:
                yield from attempt.on_access_point(
                    attempt.store.check_room, deadline, attempt.waiting_for
                )
                if outcome.final and (yield from attempt.tasks.until(port.flushed, _LAST_WRITES)):
                    with suppress(StoreError):  # then the batch system sends them
                        yield from attempt.on_access_point(
                            attempt.store.deliver_streams, deadline, give_up=lambda: attempt.signals
                        )
            except StoreError as error:
                if error.trouble:  # the batch system would fail too, and restart us
                    seal_streams = True
                    text = f"the job's stdout and stderr cannot be written: {error.trouble}"
                    complaints.append(Problem(text))
                    port.say(text)
        requeue = attempt.is_returning or (outcome.kind == LOST and has_checkpoint)
        if is_group := attempt.facts.is_group:
            requeue = requeue or self._was_disturbed(outcome, complaints)
        exit_code = yield from self._record_end(outcome, complaints, requeue)
        if is_group:
            yield from self._tell_group(exit_code, requeue or outcome.kind == SIGNALLED, delivery)
        self.release = Release(exit_code, seal_streams)
        for node in nodes.present[1:]:
            nodes.send(node, self.release)
        yield from attempt.tasks.until(lambda: nodes.alone or self._release_by.passed, _LAST_WRITES)
        if not (exit_code or is_group) and 0 in attempt.signals:  # HTCondor will not send stdout
            exit_code = yield from self._record_end(outcome, [], requeue)
        port.leave(exit_code, seal_streams)

    def _was_disturbed(self, outcome: Outcome, complaints: list[Problem]) -> bool:
        """Whether a group's job is unfinished because a member was evicted or lost."""
        attempt, nodes = self._attempt, self._attempt.nodes
        if outcome.kind == LOST:
            return bool(attempt.signals or nodes.lost or len(nodes.members) < attempt.facts.nodes)
        if nodes.lost:  # the program would run again, which must not undo a stop or a limit
            return bool(complaints) and outcome.kind in (FINISHED, FAILED)
        return bool(complaints and attempt.signals) and outcome.final

    def _tell_group(self, exit_code: int, again: bool, delivery: Delivery | None) -> Task[None]:
        """Tell the group's members whether the job is over, or must start again.

        If that fails, all members go back to the queue, which loses nothing.
        """
        attempt, store = self._attempt, self._attempt.store
        tell = partial(store.end_group, exit_code)
        if again:
            tell = partial(store.restart_group, bool(attempt.signals))
        seconds = max(delivery.deadline.left if delivery else 0, attempt.options.node_timeout)
        attempt.nodes.broadcast(Patience(seconds + attempt.options.node_timeout))
        with suppress(StoreError):
            yield from attempt.on_access_point(
                tell, attempt.after(seconds), lambda why: None, lambda: self._release_by.passed
            )

    def _record_end(self, outcome: Outcome, complaints: list[Problem], requeue: bool) -> Task[int]:
        """Write the end to the run record, the ledger and the ClassAd. Returns the exit code."""
        attempt, port, store = self._attempt, self._attempt.port, self._attempt.store
        exit_code, reason = outcome.exit_code, str(outcome.problem)
        # After a stop signal HTCondor does not send node 0's stdout, so a success cannot stand.
        # A group is exempt, as its node 0 hands over its stdout when it runs again.
        if not (exit_code or attempt.facts.is_group) and (stop := attempt.signals.get(0)):
            exit_code, name = 128 + stop.number, signal_name(stop.number)
            reason = f"the program had finished, but the job was stopped by {name} before its end."
            logs = f"`condor-mpi logs {attempt.facts.paths.job}` has its stdout and stderr."
            complaints = [*complaints, Problem(reason, logs)]
            port.say(reason)
        elif not exit_code and complaints:
            exit_code, reason = OUR_FAILURE, str(complaints[0])
        texts, problems = list(map(str, complaints)), [each._asdict() for each in complaints]
        port.record(
            "ended", exit_code=exit_code, complaints=texts, problems=problems, requeue=requeue
        )
        attempt.phase = "leaving"

        attributes: dict[str, bool | float | str] = {**self._job_usage.attributes()}
        if reason or attempt.number > 1:
            attributes["CondorMpiReason"] = reason
        if attempt.options.checkpoint and not attempt.facts.is_group:
            attributes["CondorMpiRequeue"] = requeue
        fields = {"attempt": attempt.number, "requeue": requeue, "usage": self._job_usage.total}
        # The ledger comes first, as a busy schedd can hold up the attributes for long.
        attempt.in_background("note the end", partial(store.note, "ended", **fields))
        attempt.in_background("set the job's attributes", partial(store.publish, attributes))
        if len(attempt.nodes.members) < attempt.facts.nodes:
            attempt.in_background("close the meeting", partial(store.close_meeting, exit_code))
        for text in texts:
            attempt.in_background("write to the job's log", partial(store.announce, text))
        yield from attempt.tasks.until(
            lambda: (not attempt.unwritten and port.flushed()) or self._release_by.passed,
            _LAST_WRITES,
        )
        return exit_code
