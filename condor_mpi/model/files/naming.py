"""Name every node's entries in the job's directory, so that nothing overwrites anything.

The result depends only on the entries, never on the order in which nodes reported. Each name must
suit chirp, HTCondor's way to reach files on the access point. A *remap* is a rule of the submit
file's `transfer_output_remaps`, which gives output another name.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter

from condor_mpi.lean import re
from condor_mpi.model.files import hashing
from condor_mpi.model.files.commit_rules import Survey
from condor_mpi.model.files.entries import gather, in_order
from condor_mpi.model.files.manifest import FILE, FOLDER, Entry, OutputRules
from condor_mpi.model.files.paths import RECORDS, RecordPaths, parents, split
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import shown

_LONGEST_NAME = 255
# Two paths must fit one chirp line of 5120 bytes, in which a space or backslash takes two.
# The rest is for the job's directory in front of each.
_LONGEST_PATH = 2000
_PLAIN = re.compile(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", re.ASCII)
_EMPTY = Survey()


class Naming(NamedTuple):
    entries: Sequence[Entry]
    warnings: list[str]


def carriable(path: str) -> str:
    """The nearest name that chirp can carry and that stays below the job's directory."""
    if len(path) <= _LONGEST_NAME and _PLAIN.fullmatch(path):
        return path
    names = [name for name in path.replace("\n", "%0A").split("/") if name not in ("", ".")]
    path = "/".join(_shortened("%2E%2E" if name == ".." else name) for name in names)
    raw = os.fsencode(path)
    if len(raw) + sum(raw.count(byte) for byte in b" \t\r\v\f\\") > _LONGEST_PATH:
        return "long-names/" + _shortened(f"{_fingerprint(raw)}-{posixpath.basename(path)}")
    return path or "%2E"


def _fingerprint(raw: bytes) -> str:
    return hashing.sha256(raw).hexdigest()[:12]


def _shortened(name: str, suffix: str = "") -> str:
    raw = os.fsencode(name)
    if len(raw) + len(suffix) <= _LONGEST_NAME:
        return name + suffix
    return f"{os.fsdecode(raw[: _LONGEST_NAME - len(suffix) - 13])}~{_fingerprint(raw)}{suffix}"


def with_suffix(path: str, suffix: str) -> str:
    """The path with `suffix` added. Its last name is shortened if it would be too long."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, _shortened(name, suffix))


def delivered_name(name: str, remaps: Mapping[str, str]) -> str:
    """The name after the remaps. Only a remap may lead out of the job's directory.

    A remap of `.` applies to every name that no other remap matches.
    """
    name = carriable(name)
    for path in (name, *parents(name)) if remaps else ():
        if path in remaps:
            return posixpath.normpath(remaps[path] + name[len(path) :])
    return posixpath.normpath(f"{remaps['.']}/{name}") if "." in remaps else name


def _remaps(rules: OutputRules, entries: Iterable[Entry]) -> dict[int, dict[str, str]]:
    own = dict(rules.node_remaps)
    return {
        node: {posixpath.normpath(old): new for old, new in own.get(node, rules.remaps)}
        for node in {entry.node for entry in entries}
    }


def need_checksums(
    entries: Sequence[Entry], rules: OutputRules, earlier: Mapping[str, tuple[int, Entry]]
) -> list[Entry]:
    """The files that might be identical to another one that wants the same name."""
    remaps = _remaps(rules, entries)

    def keyed() -> Iterator[tuple[int, Entry]]:
        """A hash takes less room than a name, and a chance match costs only a checksum."""
        for entry in entries:
            if entry.kind == FILE and entry.size:
                yield hash((delivered_name(entry.name, remaps[entry.node]), entry.size)), entry

    keys = sorted(key for key, _ in keyed())
    repeated = {key for key, following in zip(keys, keys[1:]) if key == following}
    sizes = {entry.size for _, entry in earlier.values()}
    return (
        [e for key, e in keyed() if key in repeated or e.size in sizes] if repeated or sizes else []
    )


def staged_in_record(paths: RecordPaths, attempt: int, number: int, entry: Entry) -> str:
    """The path in the run record at which the entry with this number is staged."""
    root, name = paths.staged(attempt), entry.shares or entry.name
    if carriable(name) != name:  # it leads out of the job's directory
        return f"{root}.outside/{number}"
    return f"{root}.node-{entry.node}/{name}" if entry.shares else f"{root}/{name}"


class _Spellings:
    """Gives one name to each file that is reached by several, so that its rivals are seen.

    Any other file keeps the name that the program used. That name stays right if the user points a
    link elsewhere while the file waits.
    """

    def __init__(self, aliases: Mapping[str, str], known: Iterable[str]) -> None:
        self._aliases = aliases
        self._names: dict[tuple[str, str], str] = {}
        for name in known if aliases else ():
            self.of(name)

    def of(self, name: str) -> str:
        """The first name under which this file was asked for."""
        folder, last = split(name)
        if folder not in self._aliases:
            return name
        return self._names.setdefault((self._aliases[folder], last), name)

    def respelled(self, entry: Entry) -> Entry:
        if entry.kind == FOLDER or (name := self.of(entry.name)) == entry.name:
            return entry
        return entry._replace(name=name, keep=True)


def _taken(name: str, by: str | None) -> str:
    return f"{shown(name)} is taken by {by}" if by else f"{shown(name)} is taken"


def renamed(name: str, entry: Entry, taken_by: str | None = None) -> str:
    return f"{_taken(name, taken_by)}, so node {entry.node}'s arrives as {shown(entry.name)}"


def _distinct(rivals: list[Entry]) -> list[Entry]:
    """Reduce the entries that want one name to those that differ. Identical ones become one.

    The lowest node comes first. Where a node has written one file by two names, the file's own
    input comes first, or else the later version.
    """
    distinct: dict[object, Entry] = {}
    if len(rivals) == 1:
        return rivals
    if any(entry.keep for entry in rivals):  # one has come through a link
        rivals.sort(key=lambda entry: (entry.node, not entry.base, -entry.mtime))
    written = {entry.source for entry in rivals if entry.copies}
    for number, entry in enumerate(e for e in rivals if e.copies or e.source not in written):
        unread = entry.kind == FILE and entry.size and not entry.sha256
        content = (entry.kind, entry.size, entry.size and entry.sha256, entry.target)
        first = distinct.setdefault(number if unread else content, entry)
        if first is not entry and entry.kind == FILE:
            distinct[content] = first._replace(
                copies=first.copies + entry.copies,
                keep=first.keep or bool(first.base),
                extended=first.extended and entry.extended,
                outdated=first.outdated and entry.outdated,
            )
    return list(distinct.values())


def _as_wanted(entry: Entry, remaps: Mapping[str, str], warnings: list[str]) -> Entry:
    """The entry under the name that it gets in an empty directory."""
    name = entry.name
    if name.partition("/")[0] == RECORDS:
        name = f"{RECORDS}.node-{entry.node}{name[len(RECORDS) :]}"
    if (carried := carriable(name)) != entry.name:
        warnings.append(f"{shown(entry.name)} arrives as {shown(carried)}")
    target = entry.target
    if target and ("\n" in target or len(os.fsencode(target)) > _LONGEST_PATH // 2):
        entry = entry._replace(target=carriable(target)[-250:])
        warnings.append(f"the link {shown(entry.name)} now points to {shown(entry.target)}")
    name = delivered_name(name, remaps) if remaps else carried
    return entry if name == entry.name else entry._replace(name=name)


def _through_link(entry: Entry, links: Mapping[str, str]) -> Entry:
    if entry.name in links and entry.kind == FILE and not entry.renewed:
        return entry._replace(name=links[entry.name], keep=True, through=entry.name)
    return entry


def folders_of(entries: Iterable[Entry]) -> set[str]:
    """The folders that must exist for all of these to have their names."""
    lowest = {e.name if e.kind == FOLDER else e.name.rpartition("/")[0] for e in entries}
    return lowest.union(*map(parents, lowest)) - {""}


def assign_names(
    entries: Sequence[Entry],
    rules: OutputRules | None,
    earlier: Mapping[str, tuple[int, Entry]],
    in_place: Iterable[str] = (),
    survey: Survey = _EMPTY,
    waiting: Iterable[str] = (),
) -> Naming:
    """Give each entry its name in the job's directory, and warn of names that had to change.

    `earlier` maps names to the attempt that delivered them and what it delivered. `in_place` are
    names that nodes wrote straight into the job's directory. The `survey` tells what else that
    directory has. A file with the name of one of its links is written to the link's target.
    `waiting` are the names of what earlier attempts have left staged.

    `rules` is None for entries that were named before. Their names may lead out of the directory.
    """
    in_the_way = survey.in_the_way
    warnings: list[str] = []
    wishes: Iterable[Entry] = in_order(entries, attrgetter("node", "name", "source"))
    if rules:
        remaps = _remaps(rules, entries)
        wishes = (_as_wanted(entry, remaps[entry.node], warnings) for entry in wishes)
    if survey.links:
        wishes = (_through_link(entry, survey.links) for entry in wishes)
    wanted = gather(e for e in wishes if not f"{e.name}/".startswith(f"{os.devnull}/"))
    folders = folders_of(wanted)
    barred = {*folders, *(rules.reserved if rules else ()), *in_place, *in_the_way}
    taken: set[str] = set()
    spellings = _Spellings(survey.aliases, chain(sorted(barred), waiting, earlier))
    if survey.aliases:
        wanted = gather(map(spellings.respelled, wanted))

    def unused(path: str, suffix: str) -> str:
        if not taken:
            taken.update(barred, (entry.name for entry in wanted))
        copy = 1
        while (free := with_suffix(path, suffix)) in taken or spellings.of(free) != free:
            copy += 1
            suffix = f"{suffix.partition('~')[0]}~{copy}"
        taken.add(free)
        return free

    moved: dict[str, str] = {}
    blocked = folders.intersection(in_the_way)

    def unblocked(entry: Entry) -> Entry:
        name = entry.name
        for path in blocked.intersection((name, *parents(name))):
            if path not in moved:
                moved[path] = unused(path, f".node-{entry.node}")
                why = _taken(path, in_the_way[path])
                warnings.append(f"{why}, so the folder arrives as {shown(moved[path])}")
            entry = entry._replace(name=moved[path] + name[len(path) :])
        return entry

    if blocked:
        wanted = gather(map(unblocked, wanted))
        barred.update(moved.values(), folders_of(wanted))
        taken.update(barred, (entry.name for entry in wanted))

    def settled(name: str, rivals: list[Entry]) -> list[Entry]:
        if name in barred or (rivals[1:] and len({entry.through for entry in rivals}) > 1):
            # Others want this name too. How they share it must not depend on a later link.
            rivals = [entry._replace(through="") if entry.through else entry for entry in rivals]
        distinct = _distinct(rivals)
        for at, entry in enumerate(distinct):
            if entry.kind != FOLDER and (at or name in barred):
                distinct[at] = entry._replace(name=unused(name, f".node-{entry.node}"))
        first = distinct[0]
        several = distinct[1:] or (first.extended and first.copies > 1)
        if several and all((e.kind, e.source) == (FILE, first.source) for e in distinct):
            distinct = [entry._replace(shares=first.name) for entry in distinct]
        for entry in distinct[: 1 if distinct[0].shares else None]:
            if entry.name != name:
                warnings.append(renamed(name, entry, in_the_way.get(name)))
        return distinct

    def displacing(entry: Entry) -> Entry:
        attempt, old = earlier.get(entry.name, (0, None))
        if old and old.kind != FOLDER and not entry.same_content(old):
            return entry._replace(displaces=unused(entry.name, f".attempt-{attempt}"))
        return entry

    by_name = groupby(in_order(wanted, attrgetter("name")), attrgetter("name"))
    named = gather(entry for name, rivals in by_name for entry in settled(name, list(rivals)))
    if earlier:
        taken.update(barred, earlier, (entry.name for entry in wanted))
        named = gather(map(displacing, named))
    return Naming(named, warnings)
