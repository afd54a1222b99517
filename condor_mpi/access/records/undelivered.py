"""Find the output that is in a run record, but not in the job's directory.

A delivery first *stages* all files in the run record, and then *commits* them to their names. An
attempt's *manifest* lists the files that it has to deliver. A node that has lost node 0 sends its
output by itself, and those files are called *rescued*.
"""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from condor_mpi.access.follow.record import Attempt, Record, read_from
from condor_mpi.access.records.later_output import LaterOutput
from condor_mpi.model.files.manifest import FILE, FOLDER, LINK, Entry, OutputRules, decode_manifest
from condor_mpi.model.files.naming import assign_names
from condor_mpi.model.files.paths import RECORDS, RecordPaths, SpoolPaths, parents
from condor_mpi.model.values import shown, some
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.commit import staging
from condor_mpi.transfer.kept import spare_copy
from condor_mpi.transfer.local_files import LocalFiles

_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}
_NO_MANIFEST = (
    "The list of attempt {}'s output is missing or damaged, so its result may not be whole. Files "
    "that several nodes wrote stay in {}/. `condor-mpi kept` on its hosts shows any kept copy."
)
_OUT_OF_REACH = (
    "Attempt {} left output outside the run record, and it is not there now: {}.\n"
    "If a disk is away or a folder has moved, bring it back and run `condor-mpi recover`."
)


class Undelivered(NamedTuple):
    """The files of one attempt that are not in the job's directory."""

    attempt: int
    manifest: list[Entry]  # all that it had to deliver; empty if that is not known
    waiting: list[Entry]  # these are on the access point, and lack only their names
    superseded: list[Entry]  # a later attempt has written the same names
    missing: list[Entry]  # these never reached the access point
    recovered: list[Entry]  # `recover` has placed these, or begun to, by these names
    out_of_reach: list[Entry]  # these were staged in a folder that is not there now
    doubt: str  # why these lists may not be whole


def place_of(record: Record) -> tuple[LocalFiles, RecordPaths]:
    """Access to the job's directory, and the record's paths relative to that directory."""
    return LocalFiles(str(record.folder.parent.parent)), RecordPaths(record.folder.name)


def undelivered(record: Record) -> list[Undelivered]:
    """The undelivered files of each attempt, the latest attempt first.

    Empty for a record that was moved out of its job's directory.
    """
    if record.folder.parent.name != RECORDS:
        return []
    files, paths = place_of(record)
    rescue_folder = f"{paths.folder}/rescued"
    folders = (paths.folder, paths.staging, rescue_folder)
    names = " ".join(name for folder in folders for name in whole_files.names_in(files, folder))
    in_staging = " ".join(whole_files.names_in(files, paths.staging))
    numbers = {int(number) for number in re.findall(r"\battempt-([0-9]{1,9})\b", names)}
    attempts = record.attempts()
    unfinished = {one.number for one in attempts if _left_files(one)}
    committed = {one.number for one in attempts if one.last("delivered")}
    found, later = [], LaterOutput(files.root)
    for number in sorted(numbers | unfinished, reverse=True):
        manifest = _manifest(record, paths.manifest(number))
        recovered = _manifest(record, paths.recovered(number)) or []
        owes = number in unfinished or re.search(rf"\battempt-{number}\b", in_staging)
        doubt = _NO_MANIFEST.format(number, paths.staging) if manifest is None and owes else ""
        if manifest is None:
            manifest, (staged, cut_short) = [], _without_manifest(files, paths.staged(number))
        else:
            cut_short, staged = [], staging.still_staged(files, manifest)
        there = {entry.name for entry in staged}
        absent = [e for e in manifest if e.kind == FILE and e.staged and e.name not in there]
        missing = [e for e in absent if not (e.arrived or staging.is_delivered(files, e))]
        missing += cut_short
        away = [] if number in committed else _out_of_reach(files, absent, recovered)
        if away:
            doubt = _OUT_OF_REACH.format(number, some((shown(e.staged) for e in away), 5))
        staged += _rescued(files, paths, number, staged)
        there = {entry.name for entry in staged}
        rescued = (e for e in (*staged, *recovered) if e.staged.startswith(rescue_folder))
        sources = {(entry.node, entry.source) for entry in rescued}
        missing = [e for e in missing if e.name not in there and (e.node, e.source) not in sources]
        found.append(
            Undelivered(
                number,
                manifest,
                [entry for entry in staged if not later.has(entry)],
                [entry for entry in staged if later.has(entry)],
                [entry for entry in missing if not later.has(entry)],
                recovered,
                away,
                doubt,
            )
        )
        if number > min(numbers | unfinished):
            undone = there.union(entry.name for entry in missing)
            later.add(staged, [*recovered, *(e for e in manifest if e.name not in undone)])
    return found


def _out_of_reach(files: LocalFiles, absent: list[Entry], recovered: list[Entry]) -> list[Entry]:
    """The files that were staged beside their targets, where neither of the two is now."""
    dealt_with = {entry.staged for entry in recovered}
    return [
        entry
        for entry in absent
        if entry.arrived
        and not (entry.staged.startswith(f"{RECORDS}/") or entry.staged in dealt_with)
        and not os.path.lexists(os.path.join(files.root, entry.name))
    ]


def _left_files(attempt: Attempt) -> bool:
    """Whether the attempt listed files to deliver, and did not record that all have arrived."""
    listed, delivered = attempt.last("listed"), attempt.last("delivered")
    return bool(listed.get("files") and (not delivered or delivered.get("missing")))


def own_spool(record: Record) -> SpoolPaths | None:
    """The spool that we make beside the records for a vanilla job, as HTCondor gives it none."""
    header = record.header()
    name = os.path.basename(header.get("spool", ""))
    folder = record.folder.parent / "spool" / name
    is_own = name.startswith(f"{header.get('job')}-") and folder.is_dir()
    return SpoolPaths(str(folder)) if is_own else None


def spare_copies(record: Record, attempt: int) -> dict[int, str]:
    """The paths of the archives of smaller files that a group's nodes sent first, by node."""
    spool = own_spool(record)
    return spare_copy.find(LocalFiles("/"), spool, attempt) if spool else {}


def where_to_look(record: Record, attempt: Undelivered) -> str:
    """A sentence that tells the user where copies of the missing files may be."""
    nodes = {entry.node for entry in attempt.missing}
    members = next((a.members for a in record.attempts() if a.number == attempt.attempt), {})
    hosts = sorted({members[node]["host"] for node in nodes if node in members})
    return f"`condor-mpi kept` on {some(hosts, 5) or 'their hosts'} shows any copy that was kept."


def waiting_names(record: Record) -> list[str]:
    """The names of the files that wait in the record. Empty if we may not read the record."""
    with suppress(OSError):
        entries = (entry for each in undelivered(record) for entry in each.waiting)
        return sorted({entry.shares or entry.name for entry in entries if entry.kind != FOLDER})
    return []


def _manifest(record: Record, path: str) -> list[Entry] | None:
    """Read one of the record's manifests. None if it is missing or damaged.

    The staged paths are adjusted, as a record is renamed when a later job gets the same number.
    """
    try:
        entries = decode_manifest(read_from(record.folder / os.path.basename(path), 0))
    except ValueError:
        return None
    own = f"{RECORDS}/{record.folder.name}/"
    return [
        entry._replace(staged=own + entry.staged.split("/", 2)[-1])
        if entry.staged.startswith(f"{RECORDS}/")
        else entry
        for entry in entries
    ]


def _rescued(
    files: LocalFiles, paths: RecordPaths, attempt: int, staged: list[Entry]
) -> list[Entry]:
    """The files that nodes sent after they had lost node 0, except those that are staged too."""
    above = Path(paths.rescued(attempt, 0)).parent
    nodes = re.findall(r"\bnode-([0-9]{1,9})\b", " ".join(whole_files.names_in(files, str(above))))
    known = {(entry.node, entry.source) for entry in staged}
    entries = [
        entry
        for node in map(int, nodes)
        for entry in _below(files, paths.rescued(attempt, node), node)
        if (node, entry.source) not in known
    ]
    taken = [entry.name for entry in staged if entry.kind != FOLDER]
    named = assign_names(entries, OutputRules(), {}, taken).entries
    return [entry._replace(shares="") for entry in named]  # no merge, as node 0's part is absent


def _without_manifest(files: LocalFiles, top: str) -> tuple[list[Entry], list[Entry]]:
    """Return the staged files under `top` that are whole, and those that may be cut short.

    A staged file gets its modification time, in whole seconds, after its last byte. So a time with
    a fraction marks a file that may be cut short. The folders above such a file are left out, as
    the commit would move them with all that they hold.
    """
    entries = _below(files, top, 0)
    cut_short = [
        entry
        for entry in entries
        if entry.kind == FILE and os.lstat(f"{files.root}/{entry.staged}").st_mtime_ns % 10**9
    ]
    left = {name for entry in cut_short for name in (entry.name, *parents(entry.name))}
    return [entry for entry in entries if entry.name not in left], cut_short


def _below(files: LocalFiles, top: str, node: int) -> list[Entry]:
    entries = []
    for path, found in whole_files.walk(files, top):
        name, kind = path[len(top) + 1 :], _KINDS.get(stat.S_IFMT(found.mode))
        if name and kind and not os.path.basename(name).startswith(".part-"):
            size, mode = found.size * (kind == FILE), found.mode & 0o777
            entry = Entry(name, name, kind, size, mode, found.mtime, node, staged=path)
            entries.append(entry._replace(target=files.readlink(path)) if kind == LINK else entry)
    return entries
