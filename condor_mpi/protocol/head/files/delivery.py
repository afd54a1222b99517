"""Bring every node's output home: list, name, record the result, upload, account for the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from condor_mpi.model.files import globs, naming
from condor_mpi.model.files.manifest import FILE, FOLDER, Entry, manifest_digest
from condor_mpi.model.outcome import Outcome
from condor_mpi.model.values import format_duration, plural, shown, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.files import transfers
from condor_mpi.protocol.head.nodes import Round
from condor_mpi.protocol.messages import Patience
from condor_mpi.protocol.tasks import Deadline, Task

_NAMED_IN_MESSAGE = 100
_BRIEFLY = 10  # for what is worth a try but not the wait


class Delivery:
    """The clock for --transfer-timeout starts when this is made."""

    def __init__(self, attempt: Attempt, ran_for: float) -> None:
        self._attempt, self._nodes, self._store = attempt, attempt.nodes, attempt.store
        self._ran_for = ran_for
        self._allowed = attempt.options.delivery_time(ran_for)
        self.deadline = Deadline(attempt.tasks.clock, self._allowed)
        self.complaints: list[str] = []  # each makes a success into a failure
        self._kept: dict[int, str] = {}
        self._listing: Round | None = None

    def be_patient(self) -> None:
        """A node that is silent now holds finished work, and is worth waiting for."""
        self._nodes.patient = True
        self._nodes.broadcast(Patience(self._allowed + 2 * self._attempt.options.node_timeout))

    def begin_listing(self) -> Round | None:
        """Have the nodes list their output and make their kept copies, once."""
        if not (self._listing or all(member.in_place for member in self._nodes.members.values())):
            self._listing = self._nodes.ask_all(requests.ListOutput(self._attempt.number))
        return self._listing

    def run(self, outcome: Outcome) -> Task[None]:
        attempt, members = self._attempt, self._nodes.members
        listed: dict[int, requests.Listed] = {}
        if round_ := self.begin_listing():
            yield from attempt.collect(round_, self.deadline)
            listed = round_.answers
            for node in sorted(members.keys() - listed.keys()):
                if not members[node].in_place:
                    self._unlisted(node, str(round_.errors.get(node, "")))
            if self.deadline.passed:  # waiting for one node must not cost the others their chance
                self.deadline = Deadline(attempt.tasks.clock, min(self._allowed, 60))
        whole = not self.complaints
        self._kept = {node: answer.kept for node, answer in listed.items() if answer.kept}
        for node, answer in listed.items():
            if answer.problem:
                attempt.port.say(f"warning: {self._nodes.name(node)} {answer.problem}")
        if whole and outcome.final and not any(member.in_place for member in members.values()):
            self._check_named(listed)

        entries = yield from self._name(listed, outcome)
        yield from self._write_down(entries, outcome if whole and outcome.final else None)
        shares = {**{node: [] for node in listed}, **transfers.by_node(entries)}
        yield from self.send(entries, shares, attempt.number)

    def _unlisted(self, node: int, error: str) -> None:
        rescued = self._attempt.facts.paths.rescued(self._attempt.number, node)
        self.complaints.append(
            f"the output of {self._nodes.name(node)} is not home: "
            + (error or f"the node is lost. If it still can, it delivers into {rescued}/.")
        )

    def _check_named(self, listed: Mapping[int, requests.Listed]) -> None:
        found = {name for answer in listed.values() for name in answer.found}
        for name in sorted({name for answer in listed.values() for name in answer.expected}):
            if name not in found:
                self.complaints.append(f"no node wrote {shown(name)} (transfer_output_files).")
        for pattern in self._attempt.options.output_files:
            if pattern not in found and globs.has_wildcard(pattern):
                self._attempt.port.say(f"warning: nothing matches --output-files {shown(pattern)}.")
            elif pattern not in found:
                self.complaints.append(f"no node wrote {shown(pattern)} (--output-files).")

    def _name(self, listed: Mapping[int, requests.Listed], outcome: Outcome) -> Task[list[Entry]]:
        attempt, members = self._attempt, self._nodes.members
        entries = [e for n, a in listed.items() if not members[n].in_place for e in a.entries]
        in_place = [e.name for n, a in listed.items() if members[n].in_place for e in a.entries]
        reserved = {name for member in members.values() for name in member.reserved}
        remaps = [(node, answer.remaps) for node, answer in listed.items()]
        rules = attempt.facts.rules._replace(reserved=sorted(reserved), node_remaps=remaps)
        earlier: Mapping[str, tuple[int, Entry]] = {}
        if attempt.facts.ledger.all("listed"):
            earlier = (yield from attempt.at_home(self._earlier_output, self.deadline)).value or {}
        # Other checksums are taken during the upload. A kept copy needs its own beforehand.
        unread = naming.need_checksums(entries, rules, earlier)
        if outcome.final and self._kept:
            unread = [entry for entry in entries if entry.kind == FILE]
        if unread:
            shares = transfers.by_node(unread)
            round_ = self._nodes.ask(
                {n: requests.Checksum([e.source for e in share]) for n, share in shares.items()}
            )
            yield lambda: round_.done() or self.deadline.passed or attempt.answers_due.passed
            entries = [
                e._replace(sha256=round_.answers.get(e.node, {}).get(e.source, "")) for e in entries
            ]
        named = naming.assign_names(entries, rules, earlier, in_place)
        if entries and not attempt.hurried:
            wanted = named.entries
            blocked = yield from attempt.at_home(
                lambda: self._store.in_the_way(wanted), self._worth_a_try(), False
            )
            if blocked.value:
                named = naming.assign_names(entries, rules, earlier, in_place, blocked.value)
        displaced = [
            f"an earlier attempt's {shown(e.name)} becomes {shown(e.displaces)}"
            for e in named.entries
            if e.displaces
        ]
        for warnings in (named.warnings, displaced):
            if warnings:
                attempt.port.say(f"warning: {some(warnings, 5)}.")
        patterns = attempt.options.checkpoint
        return sorted(named.entries, key=lambda e: not globs.matches(e.source, patterns))

    def _worth_a_try(self) -> Deadline:
        """For what must never use up the time that the uploads need."""
        return Deadline(self._attempt.tasks.clock, min(self.deadline.left / 4, 120))

    def _moved_on(self) -> None:
        """The default limit is for trouble, and never ends an upload that is getting somewhere."""
        if not self._attempt.options.transfer_timeout:
            self.deadline = Deadline(self._attempt.tasks.clock, self._allowed)

    def _earlier_output(self) -> dict[str, tuple[int, Entry]]:
        earlier = {}
        for number in sorted(
            {line["attempt"] for line in self._attempt.facts.ledger.all("listed")}
        ):
            entries = self._store.load_manifest(number) or ()
            self._store.remove_partials(entries)
            moved = [e._replace(name=e.displaces) for e in entries if e.displaces]
            earlier.update({entry.name: (number, entry) for entry in moved})
            earlier.update({entry.name: (number, entry) for entry in self._store.at_home(entries)})
        return earlier

    def _write_down(self, entries: Sequence[Entry], final: Outcome | None) -> Task[None]:
        """Before any upload, so that a restart knows what is done. Trouble here delays nothing."""
        attempt = self._attempt

        def write() -> None:
            lengths = self._store.secure_result(entries)
            self._store.note("listed", attempt=attempt.number)
            if final:
                self._store.note(
                    "final",
                    attempt=attempt.number,
                    completions=attempt.facts.ledger.completions,
                    outcome=final._asdict(),
                    complaints=complaints,
                    digest=manifest_digest(entries),
                    streams=lengths,
                    ran_for=self._ran_for,
                    kept={node: f"{self._nodes.members[node].host}:{path}" for node, path in kept},
                )

        complaints, kept = list(self.complaints), list(self._kept.items())
        yield lambda: attempt.port.flushed() or self.deadline.passed or attempt.answers_due.passed
        pending = attempt.port.background(write, persist=True)
        yield (
            lambda: pending.done or pending.trouble or self.deadline.passed or attempt.cutoff.passed
        )

    def send(
        self,
        entries: Sequence[Entry],
        shares: Mapping[int, Sequence[Entry]],
        computed_in: int,
        kept: Sequence[str] = (),
    ) -> Task[None]:
        """Upload `shares`. The rest of `entries` is at home already."""
        attempt = self._attempt
        owed = [entry for share in shares.values() for entry in share]
        attempt.port.record("listed", files=len(entries), bytes=sum(e.size for e in entries))

        def our_folders() -> list[Entry]:
            """One that the user made keeps its own mode and time."""
            folders = [entry for entry in owed if entry.kind == FOLDER]
            old = set(self._store.at_home(folders))
            return [*self._store.unlock_folders(entries), *(e for e in folders if e not in old)]

        folders: list[Entry] = []
        if any(entry.kind == FOLDER for entry in entries):
            folders = (yield from attempt.at_home(our_folders, self._worth_a_try())).value or []
        result = yield from transfers.upload(
            attempt, shares, lambda: self.deadline.passed, True, moved_on=self._moved_on
        )
        missing = [entry for entry in owed if entry.name not in result.checksums]
        entries = [e._replace(sha256=result.checksums.get(e.name, e.sha256)) for e in entries]

        def finish() -> None:
            self._store.finish_folders(folders)
            self._store.save_manifest(entries)

        if entries:
            yield from attempt.at_home(
                finish, Deadline(attempt.tasks.clock, self.deadline.left + _BRIEFLY), False
            )
        kept = [*kept, *(f"{self._nodes.members[n].host}:{path}" for n, path in self._kept.items())]
        attempt.port.record(
            "delivered",
            files=len(entries) - len(missing),
            bytes=sum(e.size for e in entries) - sum(e.size for e in missing),
            missing=[entry.name for entry in missing],
            kept=kept if missing else [],
        )
        if missing:
            self.complaints.append(self._shortfall(missing, result.problems, kept))
        elif kept:
            dropped = self._nodes.ask_all(requests.DropKept(computed_in))
            yield from attempt.tasks.until(lambda: dropped.done() or attempt.cutoff.passed, 60)

    def _shortfall(
        self, missing: Sequence[Entry], problems: Mapping[int, str], kept: Sequence[str]
    ) -> str:
        when = f" within {format_duration(self._allowed)} (--transfer-timeout)"
        if not self.deadline.passed:
            when = " before the job had to leave" if self._attempt.cutoff.passed else ""
        lines = [f"{plural(len(missing), 'file')} did not come home{when}:"]
        lines.append(some(sorted(shown(entry.name) for entry in missing), _NAMED_IN_MESSAGE))
        if len(missing) > _NAMED_IN_MESSAGE:
            lines.append(f"All are named in {self._attempt.facts.paths.events}.")
        lines.append("Cause: " + some(f"{self._nodes.name(n)}: {w}" for n, w in problems.items()))
        if kept:
            lines.append(f"Kept copies: {some(kept, 64)}")
            lines.append("Next: ask the administrator to recover them (condor-mpi kept --help).")
        else:
            lines.append("No copy was kept; with --keep-dir there would be one.")
        return "\n".join(lines)
