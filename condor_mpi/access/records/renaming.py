"""Name waiting files by the job's directory as it is now.

The job may have been unable to look there, and the user may have changed a link since.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from condor_mpi.model.files.commit_rules import Survey
from condor_mpi.model.files.manifest import FOLDER, Entry
from condor_mpi.model.files.naming import assign_names
from condor_mpi.model.files.paths import parents, split
from condor_mpi.model.values import shown, some
from condor_mpi.transfer.commit.job_directory import JobDirectory


class Renaming(NamedTuple):
    settled: dict[str, Entry]  # the entries to place, by their staged paths
    dropped: set[str]  # the staged paths of those that equal another, or go to /dev/null
    warnings: list[str]
    problems: list[str]  # why any other entries must go on waiting


def name_anew(
    directory: JobDirectory, entries: Sequence[Entry], manifest: Sequence[Entry]
) -> Renaming:
    """Follow links and spare what is in the way, as a delivery does.

    `entries` are the waiting ones of the attempt that has this `manifest`.
    """
    before = {entry.staged: entry for entry in entries}
    others = [e for e in manifest if not (e.staged in before or e.shares or e.kind == FOLDER)]
    placed = [entry.name for entry in directory.delivered(others)]
    spent_links = {entry.through for entry in others}
    wanted = [_before_link(entry, spent_links) for entry in entries]
    folders = sorted({split(name)[0] for name in (*placed, *(entry.name for entry in wanted))})
    survey = directory.survey([entry for entry in wanted if not entry.shares], ["*"], folders)
    ready, problems = _not_behind_links(directory, wanted, survey)
    named, warnings = _settle_names(ready, survey, {entry.through for entry in entries}, placed)
    settled, moves = {}, []
    for entry in named:
        if (old := before[entry.staged]).name != entry.name:
            entry = entry._replace(displaces="")
            moves += [f"{shown(old.name)} arrives as {shown(entry.name)}"] * bool(old.through)
        settled[entry.staged] = entry
    if moves:
        warnings.append(f"a link has changed since the job, so {some(moves, 5)}")
    return Renaming(settled, {entry.staged for entry in ready} - settled.keys(), warnings, problems)


def _before_link(entry: Entry, spent_links: set[str]) -> Entry:
    """The entry under the name that it had before a link was followed.

    `spent_links` are the links through which another node's file has gone already. A
    `NAME.node-N` then keeps its name, or it would take that file's place.
    """
    is_second = entry.through in spent_links and f".node-{entry.node}" in split(entry.name)[1]
    if not entry.through or entry.shares or is_second:
        return entry
    return entry._replace(name=entry.through, through="")


def _not_behind_links(
    directory: JobDirectory, entries: Sequence[Entry], survey: Survey
) -> tuple[list[Entry], list[str]]:
    """Leave out the entries whose way is barred by a link, as its disk may only be away for now.

    A delivery gives those another name, but `recover` can be run again. Also returns the problem.
    """
    links, problems = set(directory.links_among([*survey.in_the_way])), []
    if links:
        barred = some((f"{shown(link)} is {survey.in_the_way[link]}" for link in sorted(links)), 5)
        problems.append(
            f"some files still wait: {barred}.\n"
            "Mend or remove each such link, and run `condor-mpi recover` again."
        )
    return [e for e in entries if links.isdisjoint((e.name, *parents(e.name)))], problems


def _settle_names(
    entries: Sequence[Entry], survey: Survey, former_links: set[str], placed: Sequence[str]
) -> tuple[list[Entry], list[str]]:
    """Apply a delivery's naming to the entries that the survey concerns, and return warnings too.

    An entry is left out if it equals another of its name, or goes to /dev/null. `placed` are the
    names that the attempt's other files have already.
    """
    concerned = {*survey.in_the_way, *survey.links, *survey.links.values(), *former_links} - {""}

    def is_concerned(entry: Entry) -> bool:
        has_alias = entry.kind != FOLDER and split(entry.name)[0] in survey.aliases
        return has_alias or not concerned.isdisjoint((entry.name, *parents(entry.name)))

    moving = {entry.staged: entry for entry in entries if not entry.shares and is_concerned(entry)}
    staying = [entry for entry in entries if entry.staged not in moving]
    taken = [*placed, *(entry.name for entry in staying)]
    named = assign_names([*moving.values()], None, {}, taken, survey)
    return [*staying, *(entry._replace(shares="") for entry in named.entries)], named.warnings
