"""Decide the name of every file that the nodes have listed, and where it is staged."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain

from condor_mpi.model.files import globs, naming
from condor_mpi.model.files.commit_rules import Survey
from condor_mpi.model.files.entries import gather, in_order
from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.model.files.paths import split
from condor_mpi.model.hints import Callable, TypeVar
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import shown, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt, StoreError
from condor_mpi.protocol.tasks import Deadline, Task

T = TypeVar("T")
_Earlier = dict[str, tuple[int, Entry]]  # by name: the attempt that delivered it, and its entry
_Locate = Callable[[int, str], tuple[int, str]]  # from a file's node and source to where it is now


class Origin(NamedTuple):
    """What planning must know of the attempt whose output it names. That may be an earlier one."""

    attempt: int
    since: int  # the first of the attempts that it continues
    has_succeeded: bool
    in_place: Sequence[int]  # the nodes that wrote straight into the job's directory
    remaps: Sequence[tuple[int, Sequence[tuple[str, str]]]]  # by node


class Planned(NamedTuple):
    own: Sequence[Entry]  # which the nodes must stage
    carried: Sequence[Entry]  # which earlier attempts have staged
    trouble: str  # why their output or the job's directory could not be examined, if so

    @property
    def entries(self) -> Sequence[Entry]:
        return gather(chain(self.own, self.carried)) if self.carried else self.own


def plan_output(
    attempt: Attempt,
    origin: Origin,
    listed: Sequence[Entry],
    final: bool,
    deadline: Deadline,
    locate: _Locate = lambda node, source: (node, source),
) -> Task[Planned]:
    found, trouble = None, ""
    if attempt.facts.ledger.all("listed"):
        look = partial(_earlier_output, attempt, origin, final)
        found, trouble = yield from _examine(attempt, look, deadline)
    earlier, waiting = found or ({}, [])
    owed = [entry.shares or entry.name for entry in waiting]
    entries, unsurveyed = yield from _name(attempt, origin, listed, earlier, owed, deadline, locate)
    trouble = trouble or unsurveyed
    names = {entry.name for entry in entries} if waiting else set()
    carried = [e for e in waiting if final and names.isdisjoint((e.name, e.shares))]
    saved = attempt.options.checkpoint
    lost = (e for e in waiting if e.kind == FILE and not names.isdisjoint((e.name, e.shares)))
    outside = (e for e in lost if not globs.matches(e.source, saved))
    if unsaved := dict.fromkeys(shown(e.shares or e.name) for e in outside):
        attempt.port.say(
            f"warning: --checkpoint does not name {some(unsaved, 5)}. What the program wrote "
            "there before the restart is not part of the result."
        )
    if not entries:
        return Planned(entries, carried, trouble)

    if saved:
        entries = yield from attempt.port.in_thread(
            partial(in_order, entries, lambda entry: not globs.matches(entry.source, saved))
        )
    choose = partial(attempt.store.directory.choose_staging, origin.attempt, entries, final)
    staged = yield from attempt.try_to(
        "look where to stage", choose, _worth_a_try(attempt, deadline)
    )
    in_record = partial(naming.staged_in_record, attempt.facts.paths, origin.attempt)
    otherwise = (e._replace(staged=in_record(n, e)) for n, e in enumerate(entries))
    return Planned(staged or gather(otherwise), carried, trouble)


def _examine(
    attempt: Attempt, look: Callable[[], T], deadline: Deadline
) -> Task[tuple[T | None, str]]:
    """Keep trying to `look`. Returns what it found, or else why it has failed."""
    try:
        return (yield from attempt.on_access_point(look, deadline, attempt.waiting_for)), ""
    except StoreError as error:
        attempt.port.record("could-not", what="examine the job's directory", why=str(error))
        return None, str(error)


def _worth_a_try(attempt: Attempt, deadline: Deadline) -> Deadline:
    """A short deadline for optional work, which must not use up the time that the uploads need."""
    return attempt.after(min(deadline.left / 4, attempt.nodes.cutoff.left / 4, 120))


def _earlier_output(attempt: Attempt, origin: Origin, final: bool) -> tuple[_Earlier, list[Entry]]:
    """Return what earlier attempts have delivered, and what they have left staged.

    Staged files count only if they are from an attempt that this one continues by a checkpoint.
    """
    directory, earlier = attempt.store.directory, {}
    waiting: dict[str, list[Entry]] = {}  # a file, or all its parts
    numbers = {line["attempt"] for line in attempt.facts.ledger.all("listed")} - {origin.attempt}
    for number in sorted(numbers):
        entries = attempt.store.load_manifest(number) or ()
        directory.tidy(entries)
        staged = {entry.name: entry for entry in directory.still_staged(entries)}
        gone = [entry for entry in entries if entry.name not in staged]
        moved = [entry._replace(name=entry.displaces) for entry in gone if entry.displaces]
        delivered = directory.delivered(gone)
        if final and attempt.options.checkpoint:
            directory.unprotect(delivered, linked_too=origin.has_succeeded)
        earlier.update({entry.name: (number, entry) for entry in (*moved, *delivered)})
        for entry in delivered:
            waiting.pop(entry.name, None)
        if number >= origin.since:
            incomplete = {entry.shares for entry in gone if entry.shares}
            latest: dict[str, list[Entry]] = {}
            for entry in staged.values():
                if entry.shares not in incomplete:
                    latest.setdefault(entry.shares or entry.name, []).append(entry)
            waiting.update(latest)
    return earlier, list(chain.from_iterable(waiting.values()))


def _name(
    attempt: Attempt,
    origin: Origin,
    listed: Sequence[Entry],
    earlier: _Earlier,
    waiting: Sequence[str],
    deadline: Deadline,
    locate: _Locate,
) -> Task[tuple[Sequence[Entry], str]]:
    """Give each listed file its name in the job's directory, and warn of any surprise.

    Also returns why that directory could not be examined, if so. The names may then be wrong.
    """
    members, in_thread = attempt.nodes.members, attempt.port.in_thread  # a long list takes seconds
    entries, in_place = listed, []
    if sharing := set(origin.in_place):
        entries = yield from in_thread(
            partial(gather, (e for e in listed if e.node not in sharing))
        )
        in_place = [entry.name for entry in listed if entry.node in sharing]
    if not entries:
        return [], ""
    reserved = {name for member in members.values() for name in member.reserved}
    rules = attempt.facts.rules._replace(reserved=sorted(reserved), node_remaps=origin.remaps)
    # Other checksums are taken during the upload.
    if unread := (yield from in_thread(partial(naming.need_checksums, entries, rules, earlier))):
        entries = yield from _with_checksums(attempt, entries, unread, deadline, locate)
    assign = partial(naming.assign_names, entries, rules, earlier, in_place)
    named = yield from in_thread(assign)
    others = sorted({split(name)[0] for name in chain(reserved, in_place, waiting, earlier)})
    look = partial(_survey, attempt, named.entries, others, _worth_a_try(attempt, deadline))
    survey, trouble = yield from _examine(attempt, look, deadline)
    if survey and (survey.in_the_way or survey.links or survey.aliases):
        named = yield from in_thread(partial(assign, survey, waiting))
    displaced = [
        f"an earlier attempt's {shown(e.name)} becomes {shown(e.displaces)}"
        for e in (named.entries if earlier else ())
        if e.displaces
    ]
    dangling = [
        f"the link {shown(n)} leads to nothing" for n in (survey.dangling if survey else ())
    ]
    for warnings in (named.warnings, displaced, sorted(dangling)):
        if warnings:
            attempt.port.say(f"warning: {some(warnings, 5)}.")
    if alike := [shown(e.name) for e in named.entries if e.copies > 1 and e.size and not e.shares]:
        attempt.port.say(
            f"several nodes wrote the same bytes, of which one copy arrives: {some(alike, 5)}."
        )
    return named.entries, trouble


def _survey(
    attempt: Attempt, entries: Sequence[Entry], others: Sequence[str], for_links: Deadline
) -> Survey:
    """A link that cannot be followed is an error only at first, as the other files must go on."""
    survey = attempt.store.directory.survey(entries, attempt.options.checkpoint, others)
    if survey.trouble and not (for_links.passed or attempt.hurried):
        raise OSError(survey.trouble)
    return survey


def _with_checksums(
    attempt: Attempt,
    entries: Sequence[Entry],
    unread: Sequence[Entry],
    deadline: Deadline,
    locate: _Locate,
) -> Task[Sequence[Entry]]:
    def checksum_of(entry: Entry) -> str:
        node, path = locate(entry.node, entry.source)
        return str(sums.get(node, {}).get(path, ""))

    paths: dict[int, list[str]] = {}
    for node, path in (locate(entry.node, entry.source) for entry in unread):
        paths.setdefault(node, []).append(path)
    asked = {node: requests.Checksum(share) for node, share in paths.items()}
    sums = yield from attempt.nodes.ask(asked, deadline).wait(lambda: attempt.answers_due.passed)
    return gather(entry._replace(sha256=checksum_of(entry)) for entry in entries)
