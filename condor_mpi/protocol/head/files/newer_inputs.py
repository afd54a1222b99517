"""Decide what a checkpoint puts back, when the inputs may have changed since it was saved.

If a saved file has the name of an input that has changed, the choice depends on that input:

- It is what the nodes had made of the file, or the merge of their parts. The input is used, as the
  saved files would undo other nodes' writes.
- A program wrote it after the save. The saved files are used, or that work would be done twice.
- It is anything else, and so the user's edit. The input is used, unless the program had changed
  the saved files.
- A program wrote it after such an edit. Then neither version is right, and the job is refused.

These are told apart by a list that jobs keep, which cannot be complete. So each choice
comes with a warning.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files import globs
from condor_mpi.model.files.manifest import FILE, GONE, Entry, merge_digest
from condor_mpi.model.values import shown, some
from condor_mpi.protocol.head.attempt import Attempt, StoreError
from condor_mpi.protocol.head.nodes import NodeError
from condor_mpi.protocol.requests import InputChecksums
from condor_mpi.protocol.tasks import Deadline, Task


def entries_to_restore(
    attempt: Attempt, entries: Sequence[Entry], saved_in: str, deadline: Deadline
) -> Task[list[Entry]]:
    """Return the entries to restore. Those that must replace any input have `overrides` set.

    `saved_in` is the directory of the job that saved them, or "" for this job's own.
    """
    by_name = defaultdict(list)
    for entry in entries:
        if entry.kind in (FILE, GONE):
            by_name[entry.source].append(entry)
    if not by_name:
        return list(entries)
    round_ = attempt.nodes.ask({entries[0].node: InputChecksums()}, attempt.for_files())
    try:
        [inputs] = (yield from round_.results(attempt.decided)).values()
    except NodeError as error:  # an older checkpoint would be no remedy
        attempt.refuse(CondorMpiError(f"the inputs could not be read: {error.message}."))
        raise
    newer = {
        name: inputs[name]
        for name, copies in by_name.items()
        if name in inputs and any(copy.base != inputs[name] for copy in copies)
    }
    digests = {name: merge_digest(_changed(by_name[name]), sha) for name, sha in newer.items()}
    written: set[str] = set()
    if newer:
        look = partial(attempt.store.directory.written, {"", saved_in})
        waiting = attempt.waiting_for
        written = yield from attempt.on_access_point(look, deadline, waiting, attempt.decided)

    merged = {name for name in newer if digests[name] in written}
    others = {n for n in newer.keys() - merged if newer[n] not in {e.sha256 for e in by_name[n]}}
    unchanged = {n: (by_name[n][0].base, newer[n]) for n in others if not _changed(by_name[n])}
    edited = yield from _edits_among(attempt, unchanged, written, deadline)
    patterns = attempt.options.checkpoint
    new = {name for name in inputs if name not in by_name and globs.matches(name, patterns)}
    if edited or new:
        attempt.port.say(
            "warning: these inputs are newer than the checkpoint, and are used as they are now: "
            f"{some(map(shown, sorted(edited | new)))}."
        )
    if hidden := others - edited:
        attempt.port.say(
            "warning: these inputs have changed since the checkpoint, whose own versions are used: "
            f"{some(map(shown, sorted(hidden)))}."
        )
    apart = {name for name, each in by_name.items() if len({e.sha256 for e in _changed(each)}) > 1}
    return list(_chosen(entries, merged, edited, hidden, apart))


def _edits_among(
    attempt: Attempt, inputs: Mapping[str, tuple[str, str]], written: set[str], deadline: Deadline
) -> Task[set[str]]:
    """The names of the inputs that the user has changed. Each comes with its old and new checksum.

    The verdicts are added to this directory's list, for later attempts and jobs.
    """
    origins = defaultdict(set)
    for old, _, new in (line.partition(">") for line in written):
        origins[new].add(old)
    edits, verdicts = set(), []
    for name, (old, new) in inputs.items():
        ancestors, edit = _ancestors(new, origins), f"edit-of-{old}"
        if old not in ancestors:
            if edit in ancestors - origins[new]:
                attempt.refuse(_written_after_an_edit(name))
                raise StoreError(f"{shown(name)} does not fit it")
            edits.add(name)
        verdicts.append(f"{edit if name in edits else old}>{new}")
    if verdicts:
        note = partial(attempt.store.directory.note_written, verdicts)
        yield from attempt.try_to("note the changed inputs", note, deadline)
    return edits


def _ancestors(sha256: str, origins: Mapping[str, set[str]]) -> set[str]:
    """All that this version was made from, by one job or by several."""
    seen, latest = set[str](), {sha256}
    while latest:
        seen |= latest
        latest = {old for new in latest for old in origins.get(new, ())} - seen
    return seen


def _written_after_an_edit(name: str) -> CondorMpiError:
    return CondorMpiError(
        f"{shown(name)} was edited after the checkpoint, and a job has then written to it. "
        "Going on from the checkpoint would do that job's work twice.",
        next_step="put the file back as you had edited it, and submit the job again.",
    )


def _changed(copies: Sequence[Entry]) -> list[Entry]:
    return [copy for copy in copies if copy.kind == FILE and not copy.is_unchanged_input]


def _chosen(
    entries: Sequence[Entry], merged: set[str], edited: set[str], hidden: set[str], apart: set[str]
) -> Iterator[Entry]:
    """Yield the entries to restore, each with its `overrides`.

    `hidden` are the changed inputs that the saved files replace. `apart` are the files that differ
    between nodes. They must remain output, or one node's file would take another's name.
    """
    for entry in entries:
        name = entry.source
        if name in merged or (entry.kind == GONE and entry.base and name in edited):
            continue
        overrides = name in hidden if entry.is_unchanged_input else name in apart
        yield entry._replace(overrides=overrides)
