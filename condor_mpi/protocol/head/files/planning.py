"""Decide the name of every file that the nodes have listed, and where it is staged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain

from condor_mpi.model.files import globs, naming
from condor_mpi.model.files.entries import by_node, gather, in_order
from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.model.values import shown, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.tasks import Deadline, Task

_Earlier = dict[str, tuple[int, Entry]]  # by name: the attempt that delivered it, and its entry


def plan_output(
    attempt: Attempt, listed: Mapping[int, requests.Listed], final: bool, deadline: Deadline
) -> Task[tuple[Sequence[Entry], list[Entry] | None]]:
    """Return the files that the nodes must stage, and those carried over from earlier attempts.

    The second list is None if the earlier output could not be examined on the access point.
    """
    found: tuple[_Earlier, list[Entry]] | None = {}, []
    if attempt.facts.ledger.all("listed"):
        look = partial(_earlier_output, attempt, final)
        found = yield from attempt.try_to(
            "look at earlier output", look, deadline, attempt.waiting_for
        )
    earlier, waiting = found or ({}, [])
    entries = yield from _name(attempt, listed, earlier, deadline)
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
        return entries, found and carried

    if saved:
        entries = yield from attempt.port.in_thread(
            partial(in_order, entries, lambda entry: not globs.matches(entry.source, saved))
        )
    choose = partial(attempt.store.directory.choose_staging, attempt.number, entries, final)
    staged = yield from attempt.try_to(
        "look where to stage", choose, _worth_a_try(attempt, deadline)
    )
    in_record = partial(naming.staged_in_record, attempt.facts.paths, attempt.number)
    otherwise = (e._replace(staged=in_record(n, e)) for n, e in enumerate(entries))
    return staged or gather(otherwise), found and carried


def _worth_a_try(attempt: Attempt, deadline: Deadline) -> Deadline:
    """A short deadline for optional work, which must not use up the time that the uploads need."""
    return attempt.after(min(deadline.left / 4, attempt.nodes.cutoff.left / 4, 120))


def _earlier_output(attempt: Attempt, final: bool) -> tuple[_Earlier, list[Entry]]:
    """Return what earlier attempts have delivered, and what they have left staged.

    Staged files count only if they are from an attempt that this one continues by a checkpoint.
    """
    directory, earlier = attempt.store.directory, {}
    waiting: dict[str, list[Entry]] = {}  # a file, or all its parts
    for number in sorted({line["attempt"] for line in attempt.facts.ledger.all("listed")}):
        entries = attempt.store.load_manifest(number) or ()
        directory.tidy(entries)
        staged = {entry.name: entry for entry in directory.still_staged(entries)}
        gone = [entry for entry in entries if entry.name not in staged]
        moved = [entry._replace(name=entry.displaces) for entry in gone if entry.displaces]
        delivered = directory.delivered(gone)
        if final and attempt.options.checkpoint:
            directory.unprotect(delivered, linked_too=attempt.has_succeeded)
        earlier.update({entry.name: (number, entry) for entry in (*moved, *delivered)})
        for entry in delivered:
            waiting.pop(entry.name, None)
        if number >= attempt.since:
            incomplete = {entry.shares for entry in gone if entry.shares}
            latest: dict[str, list[Entry]] = {}
            for entry in staged.values():
                if entry.shares not in incomplete:
                    latest.setdefault(entry.shares or entry.name, []).append(entry)
            waiting.update(latest)
    return earlier, list(chain.from_iterable(waiting.values()))


def _name(
    attempt: Attempt, listed: Mapping[int, requests.Listed], earlier: _Earlier, deadline: Deadline
) -> Task[Sequence[Entry]]:
    """Give each listed file its name in the job's directory, and warn of any surprise."""
    members, in_thread = attempt.nodes.members, attempt.port.in_thread  # a long list takes seconds
    lists = [answer.entries for node, answer in listed.items() if not members[node].in_place]
    entries = yield from in_thread(partial(gather, chain.from_iterable(lists)))
    if not entries:
        return []
    in_place = [e.name for n, a in listed.items() if members[n].in_place for e in a.entries]
    reserved = {name for member in members.values() for name in member.reserved}
    remaps = [(node, answer.remaps) for node, answer in listed.items()]
    rules = attempt.facts.rules._replace(reserved=sorted(reserved), node_remaps=remaps)
    # Other checksums are taken during the upload.
    if unread := (yield from in_thread(partial(naming.need_checksums, entries, rules, earlier))):
        entries = yield from _with_checksums(attempt, entries, unread, deadline)
    assign = partial(naming.assign_names, entries, rules, earlier, in_place)
    named = yield from in_thread(assign)
    look = partial(attempt.store.directory.survey, named.entries, attempt.options.checkpoint)
    survey = yield from attempt.try_to("look for clashes", look, _worth_a_try(attempt, deadline))
    if survey and (survey.in_the_way or survey.links):
        named = yield from in_thread(partial(assign, survey.in_the_way, survey.links))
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
    return named.entries


def _with_checksums(
    attempt: Attempt, entries: Sequence[Entry], unread: Sequence[Entry], deadline: Deadline
) -> Task[Sequence[Entry]]:
    asked = {n: requests.Checksum([e.source for e in s]) for n, s in by_node(unread).items()}
    sums = yield from attempt.nodes.ask(asked, deadline).wait(lambda: attempt.answers_due.passed)
    return gather(e._replace(sha256=sums.get(e.node, {}).get(e.source, "")) for e in entries)
