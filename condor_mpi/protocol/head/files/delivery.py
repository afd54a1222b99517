"""Deliver the output of all nodes: list, plan, record the result, stage, commit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain

from condor_mpi.model.errors import CondorMpiError, Problem
from condor_mpi.model.files import globs
from condor_mpi.model.files.commit_rules import Plan
from condor_mpi.model.files.entries import by_node, gather
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.hints import TYPE_CHECKING
from condor_mpi.model.outcome import Outcome
from condor_mpi.model.values import format_duration, plural, shown, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.files.recording import Recording, keep_result
from condor_mpi.protocol.head.files.renames import report_renames
from condor_mpi.protocol.head.files.transfers import Result, transfer
from condor_mpi.protocol.head.nodes import Round
from condor_mpi.protocol.messages import Patience
from condor_mpi.protocol.tasks import Task

if TYPE_CHECKING:
    from condor_mpi.protocol.head.files.planning import Planned

_NAMED_IN_MESSAGE = 100
_BRIEFLY = 10  # seconds for optional work


class Delivery:
    """One delivery of the job's output. --transfer-timeout counts from its creation."""

    def __init__(self, attempt: Attempt, ran_for: float) -> None:
        self._attempt, self._nodes, self._store = attempt, attempt.nodes, attempt.store
        self._ran_for = ran_for
        self._allowed = attempt.options.delivery_time(ran_for)
        self.deadline = attempt.for_delivery(ran_for)
        self.complaints: list[Problem] = []  # each makes a success into a failure
        self._kept: dict[int, str] = {}
        self._listing: Round | None = None
        self._recording: Recording | None = None  # an earlier attempt's result needs none
        self._whole = True  # every node has listed its files, and they have their true names

    def be_patient(self) -> None:
        """Wait for silent nodes instead of declaring them lost, as they hold finished work."""
        self._nodes.patient = True
        self._nodes.broadcast(Patience(self._allowed + 2 * self._attempt.options.node_timeout))

    def begin_listing(self) -> Round | None:
        """Have the nodes list their output and make their kept copies, once."""
        if not (self._listing or self._nodes.all_in_place):
            asked = dict.fromkeys(self._nodes.one_per_directory, requests.ListOutput())
            self._listing = self._nodes.ask(asked, self.deadline)
            self._note_computed()
        return self._listing

    def _note_computed(self) -> None:
        """Tell a group's next attempt on which host to look for a result that is not recorded."""
        attempt, kept = self._attempt, {0: self._nodes.members[0].host}
        if attempt.facts.is_group and attempt.outcome and attempt.outcome.final:
            fields = {"attempt": attempt.number, "ran_for": self._ran_for, "kept": kept}
            note = partial(self._store.note, "computed", **fields)
            attempt.in_background("note the program's end", note)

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

        for node, answer in listed.items():
            if answer.left_out:
                self.complain(
                    f"on {self._nodes.name(node)}, these cannot be delivered: "
                    f"{some(answer.left_out)}.",
                    "have the program pack them into an archive, or leave them out with --exclude.",
                )

        yield from report_renames(attempt, list(listed.values()))

        final = outcome if whole and outcome.final else None
        own: Sequence[Entry] = ()
        entries = own
        if any(answer.entries for answer in listed.values()) or attempt.facts.ledger.all("listed"):
            planned = yield from self._plan(listed, final)
            own, entries = planned.own, planned.entries
            if planned.trouble:  # nothing may be replaced, and a restart must choose names afresh
                final, self._whole = None, False
                self.complain(f"the job's directory could not be examined: {planned.trouble}.")
        shares = yield from attempt.port.in_thread(lambda: by_node(e for e in own if e.staged))
        self._recording = Recording(attempt, entries, final and self._final_fields(final))
        self._note_kept((yield from self._recording.begin(self.deadline)))
        plan = Plan(attempt.number, entries, bool(final), attempt.options.overwrite, attempt.inputs)
        yield from self.send(plan, {**dict.fromkeys(listed, ()), **shares})

    def _plan(self, listed: Mapping[int, requests.Listed], final: Outcome | None) -> Task[Planned]:
        """Name the listed files. A `final` result is first kept without the names."""
        from condor_mpi.protocol.head.files.planning import Origin, plan_output

        attempt, lists = self._attempt, [answer.entries for answer in listed.values()]
        entries = yield from attempt.port.in_thread(partial(gather, chain.from_iterable(lists)))
        in_place = [node for node in listed if self._nodes.members[node].in_place]
        remaps = [(node, answer.remaps) for node, answer in listed.items()]
        origin = Origin(attempt.number, attempt.since, attempt.has_succeeded, in_place, remaps)
        if final and all(a.kept or not a.entries or n in in_place for n, a in listed.items()):
            fields = {**self._final_fields(final), "unnamed": origin._asdict()}
            keeping = keep_result(attempt, entries, lambda n: {**fields, "streams": n}, False)
            self._note_kept((yield from keeping))
        return (yield from plan_output(attempt, origin, entries, bool(final), self.deadline))

    def _note_kept(self, copy: str) -> None:
        self._kept.update({0: copy} if copy else {})

    def complain(self, text: str, next_step: str = "") -> None:
        self.complaints.append(Problem(text, next_step))

    def _unlisted(self, node: int, error: CondorMpiError | None) -> None:
        rescued = self._attempt.facts.paths.rescued(self._attempt.number, node)
        lost = f"the node is lost. If it still can, it delivers into {rescued}/."
        why, step = (error.message, error.next_step) if error else (lost, "")
        self.complain(f"the output of {self._nodes.name(node)} has not arrived: {why}", step)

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

    def _final_fields(self, final: Outcome) -> dict[str, object]:
        attempt, members = self._attempt, self._nodes.members
        return {
            "attempt": attempt.number,
            "completions": attempt.facts.ledger.completions,
            "outcome": final._asdict(),
            "complaints": [str(complaint) for complaint in self.complaints],
            "ran_for": self._ran_for,
            "kept": {node: f"{members[node].host}:{path}" for node, path in self._kept.items()},
            "slots": {node: members[node].slot for node in self._kept},
        }

    def _is_recorded(self) -> bool:
        return not self._recording or self._recording.is_done

    def send(
        self, plan: Plan, shares: Mapping[int, Sequence[Entry]], kept: Sequence[str] = ()
    ) -> Task[None]:
        """Stage `shares`, which is all that has not arrived yet, and then commit the plan."""
        attempt = self._attempt
        attempt.port.record("listed", files=len(plan.entries), bytes=_size(plan.entries))
        result = yield from self._stage(shares, plan.final)
        missing = [e for share in shares.values() for e in share if e.name not in result.checksums]
        kept = [*kept, *(f"{self._nodes.members[n].host}:{path}" for n, path in self._kept.items())]
        complaints = [self._shortfall(missing, result.problems, kept)] if missing else []
        self.complaints += complaints
        sums = result.checksums
        entries = yield from attempt.port.in_thread(
            partial(_as_staged, plan.entries, sums, missing)
        )
        some_arrived = bool(sums)
        sums.clear()  # the commit needs that memory
        placed: Sequence[Entry] = ()
        safe = not missing
        if entries and result.unreadable.issuperset(entry.name for entry in missing):
            from condor_mpi.protocol.head.files.committing import Committing

            # A restart that found no result recorded would compute on the replaced inputs.
            if recording := self._recording:
                yield lambda: recording.is_over or self.deadline.passed or self._nodes.cutoff.passed
            if result.unreadable:
                entries = gather(e for e in entries if e.name not in result.unreadable)
            plan = plan._replace(entries=entries)
            committing = Committing(attempt, plan, self.deadline, complaints)
            self.complaints += yield from committing.run(recorded=self._is_recorded())
            placed, safe = committing.placed, safe and committing.is_complete
        elif entries:
            save = partial(self._store.save_manifest, plan.attempt, entries)
            yield from attempt.try_to("finish the manifest", save, attempt.after(_BRIEFLY))
            if some_arrived:
                self.complain(
                    "No file takes its name until all have arrived, so the others wait in "
                    f"{attempt.facts.paths.staging}/.",
                    f"`condor-mpi recover {attempt.facts.paths.job}` puts them in place.",
                )
        attempt.port.record(
            "delivered",
            files=len(placed),
            bytes=_size(placed),
            missing=[entry.name for entry in missing],
            kept=[] if safe else kept,
        )
        if safe and plan.final and attempt.facts.is_group and attempt.number > 1:
            remove = self._store.remove_spare_copies
            yield from attempt.try_to("remove spare copies", remove, attempt.after(_BRIEFLY))
        # This needs every node's output, as a node drops each copy it can read, even a lost node's.
        if safe and kept and self._whole and self._is_recorded():
            yield from self._nodes.ask_all(
                requests.DropKept(plan.attempt), attempt.after(60)
            ).wait()

    def _stage(self, shares: Mapping[int, Sequence[Entry]], final: bool) -> Task[Result]:
        attempt, staging = self._attempt, f"{self._attempt.facts.paths.staging}/"
        if any(e.staged.startswith(staging) for share in shares.values() for e in share):
            what, open_ = "make the staging folder", self._store.directory.open_staging
            yield from attempt.try_to(what, open_, self.deadline, attempt.waiting_for)
        # The user may edit a final result. That must not spoil a checkpoint for --resume-from.
        saved = by_node(attempt.saved if attempt.has_succeeded or not final else ())
        asked = {
            n: requests.Upload(s, True, 0, saved.get(n, ()), not final) for n, s in shares.items()
        }
        return (yield from transfer(attempt, asked, self.deadline))

    def _shortfall(
        self, missing: Sequence[Entry], problems: Mapping[int, str], kept: Sequence[str]
    ) -> Problem:
        when = f" within {format_duration(self._allowed)} (--transfer-timeout)"
        if not self.deadline.passed:
            when = " before the job had to leave" if self._attempt.nodes.cutoff.passed else ""
        lines = [f"{plural(len(missing), 'file')} did not arrive{when}:"]
        lines.append(some(sorted(shown(entry.name) for entry in missing), _NAMED_IN_MESSAGE))
        if len(missing) > _NAMED_IN_MESSAGE:
            lines.append(f"All are named in {self._attempt.facts.paths.events}.")
        lines.append("Cause: " + some(f"{self._nodes.name(n)}: {w}" for n, w in problems.items()))
        if not kept:
            step = "`condor-mpi doctor --probe` shows which hosts can keep one; see --keep-dir."
            return Problem("\n".join((*lines, "No copy was kept.")), step)
        step = "ask the administrator to recover them (condor-mpi kept --help)."
        if self._attempt.facts.is_group:
            step = f"if the group starts again, it delivers them. If not, {step}"
        return Problem("\n".join((*lines, f"Kept copies: {some(kept, 64)}")), step)


def _as_staged(
    entries: Sequence[Entry], checksums: Mapping[str, str], missing: Sequence[Entry]
) -> Sequence[Entry]:
    absent = {entry.name for entry in missing}
    return gather(
        e._replace(sha256=checksums.get(e.name, e.sha256), arrived=e.name not in absent)
        for e in entries
    )


def _size(entries: Sequence[Entry]) -> int:
    return sum(entry.size for entry in entries)
