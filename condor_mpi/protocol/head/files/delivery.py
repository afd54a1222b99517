"""Deliver the output of all nodes: list, name, record the result, upload, account for the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from condor_mpi.model.errors import CondorMpiError, Problem
from condor_mpi.model.files import globs, naming
from condor_mpi.model.files.manifest import FILE, FOLDER, Entry, manifest_digest
from condor_mpi.model.outcome import Outcome
from condor_mpi.model.values import format_duration, plural, shown, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.files.transfers import by_node, transfer
from condor_mpi.protocol.head.nodes import Round
from condor_mpi.protocol.messages import Patience
from condor_mpi.protocol.tasks import NEVER, Deadline, Task

_NAMED_IN_MESSAGE = 100
_BRIEFLY = 10  # for what is worth a try but not the wait


class Delivery:
    """The clock for --transfer-timeout starts when this is made."""

    def __init__(self, attempt: Attempt, ran_for: float) -> None:
        self._attempt, self._nodes, self._store = attempt, attempt.nodes, attempt.store
        self._ran_for = ran_for
        self._allowed = attempt.options.delivery_time(ran_for)
        self.deadline = attempt.for_delivery(ran_for)
        self.complaints: list[Problem] = []  # each makes a success into a failure
        self._kept: dict[int, str] = {}
        self._listing: Round | None = None
        self._whole = True  # every node has listed its files

    def be_patient(self) -> None:
        """A node that is silent now holds finished work, and is worth waiting for."""
        self._nodes.patient = True
        self._nodes.broadcast(Patience(self._allowed + 2 * self._attempt.options.node_timeout))

    def begin_listing(self) -> Round | None:
        """Have the nodes list their output and make their kept copies, once."""
        if not (self._listing or self._nodes.all_in_place):
            asked = dict.fromkeys(self._nodes.one_per_directory, requests.ListOutput())
            self._listing = self._nodes.ask(asked, self.deadline)
        return self._listing

    def run(self, outcome: Outcome) -> Task[None]:
        attempt, members = self._attempt, self._nodes.members
        listed: dict[int, requests.Listed] = {}
        if round_ := self.begin_listing():
            listed = yield from attempt.drop_late_nodes(round_)
            for node in sorted(members.keys() - listed.keys()):
                if not members[node].in_place:
                    self._unlisted(node, round_.errors.get(node))
            if self.deadline.passed:  # waiting for one node must not cost the others their chance
                self.deadline.restart(min(self._allowed, 60))
        whole = self._whole = not self.complaints
        self._kept = {node: answer.kept for node, answer in listed.items() if answer.kept}
        for node, answer in listed.items():
            if answer.problem:
                attempt.port.say(f"warning: {self._nodes.name(node)} {answer.problem}")
        if whole and outcome.final and not any(member.in_place for member in members.values()):
            self._check_named(listed)

        entries = yield from self._name(listed, outcome)
        yield from self._write_down(entries, outcome if whole and outcome.final else None)
        shares = {**{node: [] for node in listed}, **by_node(entries)}
        yield from self.send(entries, shares, attempt.number)

    def complain(self, text: str, next_step: str = "") -> None:
        self.complaints.append(Problem(text, next_step))

    def _unlisted(self, node: int, error: CondorMpiError | None) -> None:
        rescued = self._attempt.facts.paths.rescued(self._attempt.number, node)
        lost = f"the node is lost. If it still can, it delivers into {rescued}/."
        why, step = (error.message, error.next_step) if error else (lost, "")
        self.complain(f"the output of {self._nodes.name(node)} is not home: {why}", step)

    def _check_named(self, listed: Mapping[int, requests.Listed]) -> None:
        found = {name for answer in listed.values() for name in answer.found}
        for name in sorted({name for answer in listed.values() for name in answer.expected}):
            if name not in found:
                self.complain(f"no node wrote {shown(name)} (transfer_output_files).")
        for pattern in self._attempt.options.output_files:
            if pattern not in found and globs.has_wildcard(pattern):
                self._attempt.port.say(f"warning: nothing matches --output-files {shown(pattern)}.")
            elif pattern not in found:
                self.complain(f"no node wrote {shown(pattern)} (--output-files).")

    def _name(self, listed: Mapping[int, requests.Listed], outcome: Outcome) -> Task[list[Entry]]:
        attempt, members = self._attempt, self._nodes.members
        entries = [e for n, a in listed.items() if not members[n].in_place for e in a.entries]
        in_place = [e.name for n, a in listed.items() if members[n].in_place for e in a.entries]
        reserved = {name for member in members.values() for name in member.reserved}
        remaps = [(node, answer.remaps) for node, answer in listed.items()]
        rules = attempt.facts.rules._replace(reserved=sorted(reserved), node_remaps=remaps)
        earlier: Mapping[str, tuple[int, Entry]] = {}
        if attempt.facts.ledger.all("listed"):
            what, retry = "look at earlier output", attempt.waiting_for
            earlier = (
                yield from attempt.try_to(what, self._earlier_output, self.deadline, retry)
            ) or {}
        # Other checksums are taken during the upload. A kept copy needs its own beforehand.
        in_thread = attempt.port.in_thread  # a million names take seconds
        unread = yield from in_thread(partial(naming.need_checksums, entries, rules, earlier))
        if outcome.final and self._kept:
            unread = [entry for entry in entries if entry.kind == FILE]
        if unread:
            entries = yield from self._with_checksums(entries, unread)
        assign = partial(naming.assign_names, entries, rules, earlier, in_place)
        named = yield from in_thread(assign)
        if entries and not attempt.hurried:
            look = partial(self._store.in_the_way, named.entries)
            if blocked := (
                yield from attempt.try_to("look for clashes", look, self._worth_a_try())
            ):
                named = yield from in_thread(partial(assign, blocked))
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

    def _with_checksums(self, entries: list[Entry], unread: list[Entry]) -> Task[list[Entry]]:
        asked = {n: requests.Checksum([e.source for e in s]) for n, s in by_node(unread).items()}
        round_ = self._nodes.ask(asked, self.deadline)
        sums = yield from round_.wait(lambda: self._attempt.answers_due.passed)
        return [e._replace(sha256=sums.get(e.node, {}).get(e.source, "")) for e in entries]

    def _worth_a_try(self) -> Deadline:
        """For what must never use up the time that the uploads need."""
        return self._attempt.after(min(self.deadline.left / 4, 120))

    def _earlier_output(self) -> dict[str, tuple[int, Entry]]:
        earlier = {}
        for number in sorted(
            {line["attempt"] for line in self._attempt.facts.ledger.all("listed")}
        ):
            entries = self._store.load_manifest(number) or ()
            self._store.remove_partials(entries)
            moved = [e._replace(name=e.displaces) for e in entries if e.displaces]
            earlier.update({entry.name: (number, entry) for entry in moved})
            earlier.update(
                {entry.name: (number, entry) for entry in self._store.delivered(entries)}
            )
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
                    complaints=[str(complaint) for complaint in complaints],
                    digest=manifest_digest(entries),
                    streams=lengths,
                    ran_for=self._ran_for,
                    kept={node: f"{self._nodes.members[node].host}:{path}" for node, path in kept},
                )

        def keep_trying() -> Task[None]:
            yield from attempt.try_to(
                "record the result", write, attempt.after(NEVER), tries.append
            )
            tries.append("")

        tries: list[str] = []  # why each has failed, if it has
        complaints, kept = list(self.complaints), list(self._kept.items())
        yield lambda: attempt.port.flushed() or self.deadline.passed or attempt.answers_due.passed
        attempt.tasks.start(keep_trying())
        yield lambda: tries or self.deadline.passed or attempt.nodes.cutoff.passed

    def send(
        self,
        entries: Sequence[Entry],
        shares: Mapping[int, Sequence[Entry]],
        computed_in: int,
        kept: Sequence[str] = (),
    ) -> Task[None]:
        """Upload `shares`. The rest of `entries` has arrived already."""
        attempt = self._attempt
        owed = [entry for share in shares.values() for entry in share]
        attempt.port.record("listed", files=len(entries), bytes=sum(e.size for e in entries))

        def our_folders() -> list[Entry]:
            """One that the user made keeps its own mode and time."""
            folders = [entry for entry in owed if entry.kind == FOLDER]
            old = set(self._store.delivered(folders))
            return [*self._store.unlock_folders(entries), *(e for e in folders if e not in old)]

        folders: list[Entry] = []
        if any(entry.kind == FOLDER for entry in entries):
            what, retry = "unlock the folders", attempt.waiting_for
            folders = (
                yield from attempt.try_to(what, our_folders, self._worth_a_try(), retry)
            ) or []
        saved = by_node(attempt.saved)
        asked = {n: requests.Upload(s, True, saved=saved.get(n, ())) for n, s in shares.items()}
        result = yield from transfer(attempt, asked, self.deadline)
        missing = [entry for entry in owed if entry.name not in result.checksums]
        entries = [e._replace(sha256=result.checksums.get(e.name, e.sha256)) for e in entries]

        def finish() -> None:
            self._store.finish_folders(folders)
            self._store.save_manifest(entries)

        if entries:
            deadline = attempt.after(self.deadline.left + _BRIEFLY)
            yield from attempt.try_to("finish the folders and the manifest", finish, deadline)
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
        elif kept and self._whole:  # a node drops every copy that it can read, a lost node's too
            yield from self._nodes.ask_all(requests.DropKept(computed_in), attempt.after(60)).wait()

    def _shortfall(
        self, missing: Sequence[Entry], problems: Mapping[int, str], kept: Sequence[str]
    ) -> Problem:
        when = f" within {format_duration(self._allowed)} (--transfer-timeout)"
        if not self.deadline.passed:
            when = " before the job had to leave" if self._attempt.nodes.cutoff.passed else ""
        lines = [f"{plural(len(missing), 'file')} did not come home{when}:"]
        lines.append(some(sorted(shown(entry.name) for entry in missing), _NAMED_IN_MESSAGE))
        if len(missing) > _NAMED_IN_MESSAGE:
            lines.append(f"All are named in {self._attempt.facts.paths.events}.")
        lines.append("Cause: " + some(f"{self._nodes.name(n)}: {w}" for n, w in problems.items()))
        if not kept:
            return Problem(
                "\n".join((*lines, "No copy was kept; with --keep-dir there would be one."))
            )
        step = "ask the administrator to recover them (condor-mpi kept --help)."
        return Problem("\n".join((*lines, f"Kept copies: {some(kept, 64)}")), step)
