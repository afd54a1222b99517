"""Name every node's entries in the job's directory, so that nothing overwrites anything.

The result depends only on the entries, never on the order in which nodes reported.
"""

from __future__ import annotations

import hashlib
import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from condor_mpi.model.files.manifest import FILE, FOLDER, Entry, OutputRules
from condor_mpi.model.files.paths import RECORDS, RecordPaths
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import shown

_LONGEST_NAME = 255
# Two paths must fit one chirp line of 5120 bytes, in which a space or backslash takes two.
# The rest is for the job's directory in front of each.
_LONGEST_PATH = 2000


class Naming(NamedTuple):
    entries: list[Entry]
    warnings: list[str]


def carriable(path: str) -> str:
    """The nearest name that chirp can carry and that stays below the job's directory."""
    names = [name for name in path.replace("\n", "%0A").split("/") if name not in ("", ".")]
    path = "/".join(_shortened("%2E%2E" if name == ".." else name) for name in names)
    raw = os.fsencode(path)
    if len(raw) + sum(raw.count(byte) for byte in b" \t\r\v\f\\") > _LONGEST_PATH:
        return "long-names/" + _shortened(f"{_fingerprint(raw)}-{posixpath.basename(path)}")
    return path or "%2E"


def _fingerprint(raw: bytes) -> str:
    return hashlib.sha256(raw).hexdigest()[:12]


def _shortened(name: str, suffix: str = "") -> str:
    raw = os.fsencode(name)
    if len(raw) + len(suffix) <= _LONGEST_NAME:
        return name + suffix
    return f"{os.fsdecode(raw[: _LONGEST_NAME - len(suffix) - 13])}~{_fingerprint(raw)}{suffix}"


def parents(path: str) -> Iterator[str]:
    while (path := posixpath.dirname(path)).strip("/"):
        yield path


def delivered_name(name: str, remaps: Mapping[str, str]) -> str:
    """Apply `transfer_output_remaps`, which alone may lead out of the job's directory."""
    name = carriable(name)
    for path in (name, *parents(name)) if remaps else ():
        if path in remaps:
            return posixpath.normpath(remaps[path] + name[len(path) :])
    return name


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
    rivals: dict[tuple[str, int], list[Entry]] = {}
    remaps = _remaps(rules, entries)
    for entry in entries:
        if entry.kind == FILE and entry.size:
            name = delivered_name(entry.name, remaps[entry.node])
            rivals.setdefault((name, entry.size), []).append(entry)
    sizes = {entry.size for _, entry in earlier.values()}
    return [e for (_, size), same in rivals.items() if len(same) > 1 or size in sizes for e in same]


def staged_in_record(paths: RecordPaths, attempt: int, number: int, entry: Entry) -> str:
    root, name = paths.staged(attempt), entry.shares or entry.name
    if carriable(name) != name:  # it leads out of the job's directory
        return f"{root}.outside/{number}"
    return f"{root}.node-{entry.node}/{name}" if entry.shares else f"{root}/{name}"


def renamed(name: str, entry: Entry) -> str:
    return f"{shown(name)} is taken, so node {entry.node}'s arrives as {shown(entry.name)}"


def _distinct(rivals: Iterable[Entry]) -> list[Entry]:
    """Of the entries that want one name, those that are identical become one."""
    distinct: dict[object, Entry] = {}
    rivals = list(rivals)
    written = {entry.source for entry in rivals if entry.copies}
    for number, entry in enumerate(e for e in rivals if e.copies or e.source not in written):
        unread = entry.kind == FILE and entry.size and not entry.sha256
        content = (entry.kind, entry.size, entry.size and entry.sha256, entry.target)
        first = distinct.setdefault(number if unread else content, entry)
        if first is not entry and entry.kind == FILE:
            keep = first.keep or bool(first.base)
            distinct[content] = first._replace(copies=first.copies + entry.copies, keep=keep)
    return list(distinct.values())


def assign_names(
    entries: Sequence[Entry],
    rules: OutputRules,
    earlier: Mapping[str, tuple[int, Entry]],
    in_place: Iterable[str] = (),
    in_the_way: Collection[str] = (),
    links: Mapping[str, str] | None = None,
) -> Naming:
    """Name `entries`.

    `earlier` maps names to the attempt that delivered them and what it delivered. `in_place` are
    names that nodes wrote straight into the job's directory. `in_the_way` are names at which it
    has something that must stay. `links` has where its links lead, for files to be written there.
    """
    remaps, warnings = _remaps(rules, entries), []
    wanted = []
    for entry in sorted(entries, key=lambda entry: (entry.node, entry.name, entry.source)):
        name = entry.name
        if name.split("/")[0] == RECORDS:
            name = f"{RECORDS}.node-{entry.node}{name[len(RECORDS) :]}"
        if carriable(name) != entry.name:
            warnings.append(f"{shown(entry.name)} arrives as {shown(carriable(name))}")
        if "\n" in entry.target or len(os.fsencode(entry.target)) > _LONGEST_PATH // 2:
            entry = entry._replace(target=carriable(entry.target)[-250:])
            warnings.append(f"the link {shown(entry.name)} now points to {shown(entry.target)}")
        name = delivered_name(name, remaps[entry.node])
        if links and name in links and entry.kind == FILE and not entry.renewed:
            name, entry = links[name], entry._replace(keep=True)
        if not f"{name}/".startswith(f"{os.devnull}/"):
            wanted.append(entry if name == entry.name else entry._replace(name=name))

    folders = {path for entry in wanted for path in parents(entry.name)}
    folders.update(entry.name for entry in wanted if entry.kind == FOLDER)
    barred = {*folders, *rules.reserved, *in_place, *in_the_way}
    taken = {*barred, *(entry.name for entry in wanted)}

    def unused(path: str, suffix: str) -> str:
        folder, name = posixpath.split(path)
        copy = 1
        while (free := posixpath.join(folder, _shortened(name, suffix))) in taken:
            copy += 1
            suffix = f"{suffix.partition('~')[0]}~{copy}"
        taken.add(free)
        return free

    moved: dict[str, str] = {}
    blocked = folders.intersection(in_the_way)
    for at, entry in enumerate(wanted if blocked else ()):
        for path in blocked.intersection((entry.name, *parents(entry.name))):
            if path not in moved:
                moved[path] = unused(path, f".node-{entry.node}")
                barred.add(moved[path])
                warnings.append(
                    f"{shown(path)} is a file, so the folder arrives as {shown(moved[path])}"
                )
            wanted[at] = entry._replace(name=moved[path] + entry.name[len(path) :])
    inside = {path for entry in wanted for path in parents(entry.name)} if moved else ()
    barred.update(inside)
    taken.update(inside, (entry.name for entry in wanted))

    named: list[Entry] = []
    wanted.sort(key=lambda entry: entry.name)
    for name, rivals in groupby(wanted, lambda entry: entry.name):
        distinct = _distinct(rivals)
        for at, entry in enumerate(distinct):
            if entry.kind != FOLDER and name in barred:
                distinct[at] = entry._replace(name=unused(name, f".node-{entry.node}"))
            barred.add(name)
        first = distinct[0]
        if distinct[1:] and all((e.kind, e.source) == (FILE, first.source) for e in distinct):
            distinct = [entry._replace(shares=first.name) for entry in distinct]
        warnings += (
            renamed(name, e)
            for e in distinct[: 1 if distinct[0].shares else None]
            if e.name != name
        )
        named += distinct

    taken.update(earlier)
    for at, entry in enumerate(named):
        attempt, old = earlier.get(entry.name, (0, None))
        if old and old.kind != FOLDER and not entry.same_content(old):
            named[at] = entry._replace(displaces=unused(entry.name, f".attempt-{attempt}"))
    return Naming(named, warnings)
