"""Save and restore sets of checkpoint files.

A set counts once it is in the ledger, which happens only when every node's part is home. The two
newest sets are kept.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from condor_mpi.model.errors import OUR_FAILURE
from condor_mpi.model.files.manifest import FOLDER, Entry, manifest_digest
from condor_mpi.model.files.naming import carriable
from condor_mpi.model.outcome import REFUSED, Outcome
from condor_mpi.model.values import format_duration
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.files import transfers
from condor_mpi.protocol.head.nodes import Round
from condor_mpi.protocol.tasks import Condition, Deadline, Task

_SHORTEST_SETTLE, _LONGEST_SETTLE = 0.5, 10
_HOLDING = "checkpoint"


class _NotSaved(Exception):
    """Says why."""


class _Unfinished(_NotSaved):
    """The files themselves are at fault."""


class Checkpoints:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._nodes, self._store = attempt, attempt.nodes, attempt.store
        lines = attempt.facts.ledger.all("checkpoint")
        self._digests: dict[int, str] = {line["number"]: line["digest"] for line in lines}
        self._last_number = max(self._digests, default=0)
        self._versions: Mapping[int, object] = {}  # of the files as last saved or restored
        self._busy = self._requeue_asked = False
        self.spoiled = False  # the nodes hold files that were refused as unfinished
        self.paused = False  # the program is between two runs

    @property
    def exist(self) -> bool:
        return bool(self._digests)

    def restore(self) -> Task[None]:
        attempt = self._attempt
        deadline = Deadline(attempt.tasks.clock, attempt.options.delivery_time(0))
        for number in sorted(self._digests, reverse=True)[:2]:
            try:
                yield from self._restore(number, deadline)
            except _NotSaved as why:
                if deadline.passed:
                    message = f"checkpoint {number} could not be fetched in time: {why}."
                    attempt.conclude(Outcome(REFUSED, OUR_FAILURE, message))
                if attempt.outcome:
                    return
                attempt.port.say(f"warning: checkpoint {number} cannot be used: {why}.")
                del self._digests[number]
            else:
                attempt.port.say(f"continuing from checkpoint {number}.")
                attempt.port.record("restored", number=number)
                yield from attempt.at_home(self._ask_for_requeue, deadline, persist=False)
                return

    def _ask_for_requeue(self) -> None:
        """Beforehand, as node 0 cannot ask once it is the node that was lost. The end undoes it."""
        if not self._requeue_asked:
            with suppress(OSError):
                self._store.note("armed", attempt=self._attempt.number, requeue=True)
                self._store.publish({"CondorMpiRequeue": True})
                self._requeue_asked = True

    def _restore(self, number: int, deadline: Deadline) -> Task[None]:
        loaded = yield from self._attempt.at_home(
            lambda: self._store.load_checkpoint(number), deadline
        )
        if loaded.value is None or manifest_digest(loaded.value) != self._digests[number]:
            raise _NotSaved(loaded.trouble or "its list of files is gone or has changed")
        shares = transfers.by_node(loaded.value)
        shares = {n: share for n, share in shares.items() if not self._in_place(n)}

        def over() -> bool:
            return deadline.passed or bool(self._attempt.outcome)

        # No node touches its directory until all have their part.
        for request in (requests.Fetch, requests.MoveIntoPlace):
            yield from self._ask({n: request(share, _HOLDING) for n, share in shares.items()}, over)
        self._versions = _versions((yield from self._survey(0, over)))

    def _in_place(self, node: int) -> bool:
        return node not in self._nodes.members or self._nodes.members[node].in_place

    def _ask(self, asked: Mapping[int, object], give_up: Condition) -> Task[Round]:
        """Waits for the others after an error, or the next try would mix its files with theirs."""
        round_ = self._nodes.ask(asked)
        yield lambda: round_.done() or give_up() or self._attempt.cutoff.passed
        if trouble := self._nodes.trouble(round_):
            raise _NotSaved(trouble)
        return round_

    def _survey(
        self, settle: float, give_up: Condition
    ) -> Task[dict[int, requests.CheckpointListed]]:
        asked = dict.fromkeys(self._nodes.members, requests.ListCheckpoint(settle))
        return (yield from self._ask(asked, give_up)).answers

    def save_regularly(self, every: float) -> Task[None]:
        attempt = self._attempt
        due, complained = every, False
        while (yield from attempt.run_for(due)):
            # Ask for a long quiet spell at first, and for less if the files never rest that long.
            settle = max(_SHORTEST_SETTLE, min(every / 10, _LONGEST_SETTLE))
            patience = attempt.stopwatch.read() + max(every, 10)
            while True:
                yield from attempt.while_undecided(lambda: not self.paused)
                self._busy = True
                try:
                    yield from self._save_running(settle)
                    why = None
                except _NotSaved as error:
                    why = error
                self._busy = False
                if why is None or attempt.outcome:
                    break
                if attempt.stopwatch.read() > patience and not complained:
                    complained = True
                    text = f"no checkpoint could be saved for {format_duration(every)}: {why}."
                    attempt.port.say(f"warning: {text}")
                    attempt.announce(text)
                yield from attempt.run_for(attempt.stopwatch.read() + settle * 0.7)
                settle = max(_SHORTEST_SETTLE, settle * 0.9)
            due = attempt.stopwatch.read() + every

    def _at_rest(self, surveys: Mapping[int, requests.CheckpointListed]) -> Mapping[int, str]:
        for node, survey in surveys.items():
            if survey.busy:
                raise _Unfinished(f"on {self._nodes.name(node)}, {survey.busy}")
        return {node: survey.version for node, survey in surveys.items()}

    def _save_running(self, settle: float) -> Task[None]:
        def over() -> bool:
            return bool(self._attempt.outcome) or self.paused

        before = yield from self._survey(settle, over)
        if not self._is_new(before):
            return
        versions = self._at_rest(before)
        asked = {
            n: requests.Snapshot(s.entries) for n, s in before.items() if not self._in_place(n)
        }
        copies = (yield from self._ask(asked, lambda: bool(self._attempt.outcome))).answers
        # If nothing has changed since, all the copies show one and the same moment.
        if self._at_rest((yield from self._survey(0, over))) != versions:
            raise _NotSaved("the files changed while they were being copied")
        yield from self._save(before, copies, over)

    def save_after_stop(self, torn: str, deadline: Deadline) -> Task[bool]:
        """Save the files that the ranks left. Returns whether that made a new set."""
        yield lambda: not self._busy
        try:
            surveys = yield from self._survey(0, lambda: deadline.passed)
            changed = self._is_new(surveys)
            if torn and changed:
                raise _Unfinished(torn)
            self._at_rest(surveys)
            if not changed:
                return False
            files = {n: s.entries for n, s in surveys.items() if not self._in_place(n)}
            yield from self._save(surveys, files, lambda: deadline.passed)
        except _NotSaved as why:
            self.spoiled = isinstance(why, _Unfinished)
            before = f" Checkpoint {max(self._digests)} still stands." if self.exist else ""
            self._attempt.port.say(f"warning: no new checkpoint was saved: {why}.{before}")
            return False
        return True

    def _is_new(self, surveys: Mapping[int, requests.CheckpointListed]) -> bool:
        files = any(e.kind != FOLDER for survey in surveys.values() for e in survey.entries)
        return files and _versions(surveys) != self._versions

    def _save(
        self,
        surveys: Mapping[int, requests.CheckpointListed],
        files: Mapping[int, Sequence[Entry]],
        give_up: Condition,
    ) -> Task[None]:
        attempt = self._attempt
        number = self._last_number = self._last_number + 1
        folder = attempt.facts.paths.checkpoint(number)
        shares = {
            node: [e._replace(name=f"{folder}/node-{node}/{carriable(e.name)}") for e in share]
            for node, share in files.items()
        }
        result = yield from transfers.upload(attempt, shares, give_up, is_output=False)
        for node, problem in result.problems.items():
            raise _NotSaved(f"{self._nodes.name(node)}: {problem}")
        entries = [
            saved._replace(source=original.source, sha256=result.checksums[saved.name])
            for node, share in shares.items()
            for saved, original in zip(share, surveys[node].entries)
        ]
        digest, spared = manifest_digest(entries), {number, max(self._digests, default=0)}

        def commit() -> None:
            self._store.save_checkpoint(number, entries)
            self._store.note("checkpoint", attempt=attempt.number, number=number, digest=digest)
            self._ask_for_requeue()
            self._store.remove_checkpoints(but=spared)

        committed = yield from attempt.at_home(
            commit, Deadline(attempt.tasks.clock, attempt.options.delivery_time(0)), persist=False
        )
        if not committed.done or committed.error:
            raise _NotSaved(committed.error or "the access point does not answer")
        self._digests[number], self._versions = digest, _versions(surveys)
        size = sum(entry.size for entry in entries)
        attempt.port.record("checkpoint", number=number, files=len(entries), bytes=size)


def _versions(surveys: Mapping[int, requests.CheckpointListed]) -> dict[int, object]:
    """A log that has grown is at rest, but is news."""
    return {
        node: (survey.version, sum(entry.size for entry in survey.entries))
        for node, survey in surveys.items()
    }
