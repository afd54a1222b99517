"""Save and restore checkpoints.

A checkpoint is used only if the *ledger* lists it, the file in the spool that later attempts read.
It is listed once all its files have reached the run record. The two newest are kept.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.manifest import FOLDER, GONE, Entry, manifest_digest
from condor_mpi.model.files.naming import carriable
from condor_mpi.model.files.paths import RECORDS
from condor_mpi.model.values import format_duration
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt, StoreError
from condor_mpi.protocol.head.files.transfers import hold, transfer
from condor_mpi.protocol.head.nodes import NodeError
from condor_mpi.protocol.tasks import Condition, Deadline, Task, never

_SHORTEST_SETTLE, _LONGEST_SETTLE = 0.5, 10
_HOLDING = "checkpoint"
_Lists = Mapping[int, requests.CheckpointListed]


class _NotSaved(Exception):
    """A checkpoint could not be saved or used. The message says why."""


class _Unfinished(_NotSaved):
    """The checkpoint files are still being written, or their writer was cut short."""


_FAILURES = _NotSaved, NodeError, StoreError


class Checkpoints:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._nodes, self._store = attempt, attempt.nodes, attempt.store
        lines = attempt.facts.ledger.all("checkpoint")
        self._digests: dict[int, str] = {line["number"]: line["digest"] for line in lines}
        self._since = {line["number"]: line.get("since") or line["attempt"] for line in lines}
        self._last_number = max(self._digests, default=0)
        self._versions: Mapping[int, object] = {}  # of the files as last saved or restored
        self._busy = self._requeue_asked = False
        self.spoiled = False  # the nodes hold files that were refused as unfinished
        self.paused = False  # the program is between two runs

    @property
    def exist(self) -> bool:
        return bool(self._digests)

    def restore(self) -> Task[None]:
        """Put the newest usable checkpoint on the nodes, or else the one of --resume-from."""
        attempt, deadline = self._attempt, self._attempt.for_delivery(0)
        # Try all of them. An unusable checkpoint stays in the ledger, so the older of the two that
        # are kept may lie far back.
        for age, number in enumerate(sorted(self._digests, reverse=True)):
            try:
                yield from self._restore(number, deadline)
            except _FAILURES as why:
                if deadline.passed:
                    message = f"checkpoint {number} could not be fetched in time: {why}."
                    attempt.refuse(CondorMpiError(message))
                if attempt.outcome:
                    return
                if age < 2:  # older ones are expected to be gone
                    attempt.port.say(f"warning: checkpoint {number} cannot be used: {why}.")
                del self._digests[number]
            else:
                attempt.since = self._since[number]
                attempt.port.say(f"continuing from checkpoint {number}.")
                attempt.port.record("restored", number=number)
                yield from self._ask_for_requeue(deadline)
                return
        if attempt.facts.resume_from:
            yield from self._take_over(attempt.facts.resume_from, deadline)

    def _take_over(self, folder: str, deadline: Deadline) -> Task[None]:
        """Restore another job's checkpoint. If that fails, refuse to run from the beginning."""
        attempt, (*_, job, _, number) = self._attempt, folder.split("/")
        try:
            entries = yield from self._load(folder, deadline)
            if entries is None:
                raise _NotSaved("its list of files is gone")
            its_directory = folder.rpartition(f"/{RECORDS}/")[0]
            moved = [e._replace(name=f"{its_directory}/{e.name}") for e in entries]
            title = f"checkpoint {number} of job {job}"
            yield from self._put_in_place(moved, title, deadline, its_directory)
        except _FAILURES as why:
            message = f"checkpoint {number} of job {job} cannot be used (--resume-from): {why}."
            attempt.refuse(CondorMpiError(message))
        else:
            attempt.port.say(f"continuing from checkpoint {number} of job {job}.")
            attempt.port.record("took-over", folder=folder)

    def _ask_for_requeue(self, deadline: Deadline) -> Task[None]:
        """Ask HTCondor to put the job back in the queue if it ends suddenly.

        This is done in advance, as node 0 cannot ask once it is lost. The attempt's end undoes it.
        """

        def ask() -> None:
            self._store.note("armed", attempt=self._attempt.number, requeue=True)
            self._store.publish({"CondorMpiRequeue": True})
            self._requeue_asked = True

        if not self._requeue_asked:
            yield from self._attempt.try_to("ask for a requeue", ask, deadline)

    def _load(self, folder: str, deadline: Deadline) -> Task[Sequence[Entry] | None]:
        attempt, load = self._attempt, partial(self._store.load_checkpoint, folder)
        return attempt.on_access_point(load, deadline, attempt.waiting_for, attempt.decided)

    def _restore(self, number: int, deadline: Deadline) -> Task[None]:
        entries = yield from self._load(self._attempt.facts.paths.checkpoint(number), deadline)
        if entries is None or manifest_digest(entries) != self._digests[number]:
            raise _NotSaved("its list of files is gone or has changed")
        restored = yield from self._put_in_place(entries, f"checkpoint {number}", deadline)
        self._attempt.saved = restored

    def _put_in_place(
        self, entries: Sequence[Entry], title: str, deadline: Deadline, saved_in: str = ""
    ) -> Task[Sequence[Entry]]:
        from condor_mpi.protocol.head.files.newer_inputs import entries_to_restore

        attempt = self._attempt
        own = [entry for entry in entries if not self._in_place(entry.node)]
        wanted = yield from entries_to_restore(attempt, own, saved_in, deadline)
        moves = yield from hold(attempt, wanted, _HOLDING, deadline, attempt.decided)
        moves = {node: move._replace(restoring=True) for node, move in moves.items()}
        try:
            yield from self._nodes.ask(moves, attempt.for_files()).results(attempt.decided)
            self._versions = _versions((yield from self._list(0, deadline, attempt.decided)))
        except NodeError as error:  # some nodes may have its files, so no other checkpoint will do
            message = f"{title} could not be put into place: {error.message}."
            attempt.refuse(CondorMpiError(message, next_step=error.next_step))
            raise
        return wanted

    def _in_place(self, node: int) -> bool:
        return node not in self._nodes.members or self._nodes.members[node].in_place

    def _list(self, settle: float, deadline: Deadline, give_up: Condition = never) -> Task[_Lists]:
        return self._nodes.ask_all(requests.ListCheckpoint(settle), deadline).results(give_up)

    def save_regularly(self, every: float) -> Task[None]:
        attempt = self._attempt
        due, complained = every, False
        while (yield from attempt.run_for(due)):
            # Ask for a long quiet spell at first, and for less if the files never rest that long.
            settle = max(_SHORTEST_SETTLE, min(every / 10, _LONGEST_SETTLE))
            began, patience = attempt.stopwatch.read(), max(every, 10)
            while True:
                yield from attempt.while_undecided(lambda: not self.paused)
                self._busy = True
                try:
                    yield from self._save_running(settle)
                    why = None
                except _FAILURES as error:
                    why = error
                self._busy = False
                if why is None or attempt.outcome:
                    break
                if attempt.stopwatch.read() > began + patience and not complained:
                    complained = True
                    text = f"no checkpoint could be saved for {format_duration(patience)}: {why}."
                    attempt.port.say(f"warning: {text}")
                    attempt.announce(text)
                yield from attempt.run_for(attempt.stopwatch.read() + settle * 0.7)
                settle = max(_SHORTEST_SETTLE, settle * 0.9)
            due = attempt.stopwatch.read() + every

    def _at_rest(self, lists: _Lists) -> Mapping[int, str]:
        """Return the version of each node's files. Raises _Unfinished if any are being written."""
        for node, listed in lists.items():
            if listed.busy:
                raise _Unfinished(f"on {self._nodes.name(node)}, {listed.busy}")
        return {node: listed.version for node, listed in lists.items()}

    def _save_running(self, settle: float) -> Task[None]:
        """Save a checkpoint while the ranks run, if its files have rested for `settle` seconds."""
        attempt, deadline = self._attempt, self._attempt.for_files()

        def over() -> bool:
            return attempt.decided() or self.paused

        before = yield from self._list(settle, deadline, over)
        if not self._is_new(before):
            return
        versions = self._at_rest(before)
        asked = {
            n: requests.Snapshot(s.entries) for n, s in before.items() if not self._in_place(n)
        }
        copies = yield from self._nodes.ask(asked, deadline).results(attempt.decided)
        # If nothing has changed since, all the copies show one and the same moment.
        if self._at_rest((yield from self._list(0, deadline, over))) != versions:
            raise _NotSaved("the files changed while they were being copied")
        yield from self._save(before, copies, attempt.for_files(), over)

    def save_after_stop(self, torn: str, deadline: Deadline) -> Task[bool]:
        """Save the files that the ranks left. Returns whether that made a new checkpoint.

        `torn` is why the files may be half written, or is empty.
        """
        yield lambda: not self._busy
        try:
            lists = yield from self._list(0, deadline)
            changed = self._is_new(lists)
            if torn and changed:
                raise _Unfinished(torn)
            self._at_rest(lists)
            if not changed:
                return False
            files = {n: s.entries for n, s in lists.items() if not self._in_place(n)}
            yield from self._save(lists, files, deadline)
        except _FAILURES as why:
            self.spoiled = bool(torn) or isinstance(why, _Unfinished)
            before = f" Checkpoint {max(self._digests)} still stands." if self.exist else ""
            self._attempt.port.say(f"warning: no new checkpoint was saved: {why}.{before}")
            return False
        return True

    def _is_new(self, lists: _Lists) -> bool:
        files = any(e.kind != FOLDER for listed in lists.values() for e in listed.entries)
        changes = files or any(listed.removed for listed in lists.values())
        return changes and _versions(lists) != self._versions

    def _save(
        self,
        lists: _Lists,
        files: Mapping[int, Sequence[Entry]],
        deadline: Deadline,
        give_up: Condition = never,
    ) -> Task[None]:
        attempt = self._attempt
        number = self._last_number = self._last_number + 1
        folder = attempt.facts.paths.checkpoint(number)
        shares = {
            node: [e._replace(name=f"{folder}/node-{node}/{carriable(e.name)}") for e in share]
            for node, share in files.items()
        }
        asked = {node: requests.Upload(share) for node, share in shares.items()}
        result = yield from transfer(attempt, asked, deadline, give_up)
        result.check(attempt)
        entries = [
            saved._replace(source=original.source, sha256=result.checksums[saved.name])
            for node, share in shares.items()
            for saved, original in zip(share, lists[node].entries)
        ]
        entries += (
            Entry(path, f"{folder}/node-{node}/{carriable(path)}", GONE, 0, 0, 0, node, base=base)
            for node in shares
            for path, base in lists[node].removed
        )
        digest, spared = manifest_digest(entries), {number, max(self._digests, default=0)}

        def commit() -> None:
            self._store.save_checkpoint(number, entries)
            fields = {"number": number, "digest": digest, "since": attempt.since}
            self._store.note("checkpoint", attempt=attempt.number, **fields)

        deadline = attempt.for_delivery(0)
        yield from attempt.on_access_point(commit, deadline)
        self._digests[number], self._versions, attempt.saved = digest, _versions(lists), entries
        yield from self._ask_for_requeue(deadline)
        remove = partial(self._store.remove_checkpoints, but=spared)
        yield from attempt.try_to("remove old checkpoints", remove, deadline)
        size = sum(entry.size for entry in entries)
        attempt.port.record(
            "checkpoint", number=number, files=sum(map(len, shares.values())), bytes=size
        )


def _versions(lists: _Lists) -> dict[int, object]:
    """Return a value for each node that changes when its files do.

    A node's own `version` ignores logs that only grow, so the total size is added.
    """
    return {
        node: (listed.version, sum(entry.size for entry in listed.entries))
        for node, listed in lists.items()
    }
