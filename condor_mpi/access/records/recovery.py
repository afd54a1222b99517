"""Put the output that waits in a run record into the job's directory."""

from __future__ import annotations

import fcntl
import os
from collections import Counter
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from condor_mpi.access.errors import CommandError
from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.removals import is_still_leaving
from condor_mpi.access.follow.status import status_of
from condor_mpi.access.records.renaming import name_anew
from condor_mpi.access.records.undelivered import (
    Undelivered,
    place_of,
    spare_copies,
    undelivered,
    where_to_look,
)
from condor_mpi.model.files.commit_rules import Committed, Plan
from condor_mpi.model.files.lines import encode_line
from condor_mpi.model.files.manifest import (
    FILE,
    FOLDER,
    changes_of,
    encode_manifest,
    manifest_digest,
)
from condor_mpi.model.files.paths import RECORDS
from condor_mpi.model.values import plural, shown, some
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.commit.job_directory import JobDirectory
from condor_mpi.transfer.kept import spare_copy


@dataclass
class Recovery:
    """What `recover` did.

    `placed` lists the files that it put into the job's directory. `problems` say why others are not
    there.
    """

    placed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def recover(info: JobInfo) -> Recovery:
    folder, status = info.record.folder, status_of(info)
    if status.state in ("running", "removing") or is_still_leaving(info):
        raise CommandError(
            f"job {info.id} still has its nodes, which deliver its output themselves.",
            next_step="wait until they have left.",
        )
    if not folder.exists():
        return Recovery()
    if folder.parent.name != RECORDS:
        raise CommandError(
            f"{folder} is not in a job's directory, so there is nowhere to put its files."
        )
    if folder.stat().st_uid != os.getuid():
        raise CommandError(f"only the owner of {folder} can recover its files.")
    with open(folder / "recover.lock", "a") as lock:
        with suppress(OSError):  # not every file system has locks
            fcntl.flock(lock, fcntl.LOCK_EX)  # two at once would set aside each other's files
        return _recover(info)


def _recover(info: JobInfo) -> Recovery:
    result = Recovery()
    attempts = undelivered(info.record)
    if lacking := [attempt for attempt in attempts if attempt.manifest and attempt.missing]:
        for attempt in lacking:
            _stage_spare_copies(info, attempt, result)
        attempts = undelivered(info.record)
    for attempt in attempts:
        if attempt.waiting:
            is_needed = any(one.superseded for one in attempts if one.attempt < attempt.attempt)
            _commit(info, attempt, result, must_list=is_needed)
        if skipped := sorted({e.shares or e.name for e in attempt.superseded if e.kind != FOLDER}):
            result.notes.append(
                f"not taken from attempt {attempt.attempt}, as a later attempt has written the "
                f"same names or their links' targets: {some(map(shown, skipped))}. "
                f"The earlier versions stay in {info.record.folder}/."
            )
        result.problems += filter(None, [attempt.doubt])
        if attempt.missing:
            result.problems.append(
                f"{plural(len(attempt.missing), 'file')} of attempt {attempt.attempt} never "
                f"reached the access point: {some(shown(entry.name) for entry in attempt.missing)}."
                f"\n{where_to_look(info.record, attempt)}"
            )
    if result.placed:
        result.notes += filter(None, [JobDirectory(*place_of(info.record)).replaced()])
        if info.queued:
            result.notes.append(
                f"warning: job {info.id} is still in the queue. If its program runs again, it is "
                "sent those of these files that are among its inputs."
            )
    return result


def _stage_spare_copies(info: JobInfo, attempt: Undelivered, result: Recovery) -> None:
    """Unpack the attempt's missing files from its spare copies, so that they can be committed.

    The archives stay until `clean --undelivered`, as they may hold files that are not `missing`.
    """
    files, paths = place_of(info.record)
    for node, path in spare_copies(info.record, attempt.attempt).items():
        owed = [entry for entry in attempt.missing if entry.node == node]
        if not spare_copy.stage(path, files.root, owed, f"{paths.partial_prefix}spare"):
            result.problems.append(f"{path} could not be unpacked. The disk may be full.")


def _commit(info: JobInfo, attempt: Undelivered, result: Recovery, must_list: bool) -> None:
    """Merge the attempt's waiting files, and give them their names in the job's directory.

    Any file that they replace is kept, since the user may have worked on in the directory.
    They are first listed in the record, which keeps an earlier attempt's files from replacing them
    later. If there are no such files, `must_list` is False, and we go on if that fails.
    """
    files, paths = place_of(info.record)
    directory, done = JobDirectory(files, paths), Committed()
    lacking = Counter(entry.shares for entry in attempt.manifest if entry.shares)
    lacking.subtract(entry.shares for entry in attempt.waiting if entry.shares)
    result.problems += [
        f"{shown(name)} cannot be merged, as not every node's part is in {paths.staging}/."
        for name in +lacking
        if any(entry.shares == name for entry in attempt.waiting)
    ]
    entries = [entry for entry in attempt.waiting if not lacking[entry.shares]]
    directory.tidy([*entries, *attempt.manifest])
    merged = directory.merge(entries, done)
    parts = {entry.shares for entry in entries if entry.shares}
    names = {entry.name for entry in entries if entry.shares}
    manifest = attempt.manifest
    if parts:
        manifest = [entry for entry in manifest if entry.shares not in parts]
        manifest += (entry for entry in merged.entries if entry.name in names)
    settled, dropped, warnings, problems = name_anew(directory, merged.entries, manifest)
    result.problems += problems
    manifest = [
        settled[e.staged]._replace(arrived=True) if e.staged in settled else e
        for e in manifest
        if e.staged not in dropped
    ]
    if info.queued and (spool := info.spool()) and os.path.exists(spool.ledger):
        # This tells a restarted job to finish delivering this result, and not to compute on it.
        fields = {"digest": manifest_digest(manifest), "complaints": [], "inputs": True}
        line = encode_line("staged", attempt=attempt.attempt, **fields)
        whole_files.append_line(files, spool.ledger, line)
    if manifest != attempt.manifest:
        whole_files.replace_file(files, paths.manifest(attempt.attempt), encode_manifest(manifest))
    folders = {entry.staged for entry in merged.entries if entry.kind == FOLDER}
    directory.discard([*merged.spent, *(dropped - folders)])
    entries = [entry._replace(keep=True) for entry in settled.values()]
    arrived = {entry.name for entry in manifest}
    left = {entry.staged for entry in (*merged.entries, *attempt.superseded)} - settled.keys()
    try:
        asked = (entry for entry in merged.entries if entry.staged in settled)
        recovered = dict.fromkeys((*attempt.recovered, *asked, *settled.values()))
        with nullcontext() if must_list else suppress(OSError):
            whole_files.replace_file(
                files, paths.recovered(attempt.attempt), encode_manifest(recovered)
            )
        inputs = (e for e in entries if e.base)  # a node 0 that died may have saved no checksums
        summed = (
            e._replace(sha256=e.sha256 or whole_files.checksum(files, e.staged)) for e in inputs
        )
        directory.note_written(changes_of(summed))
        plan = Plan(attempt.attempt, entries, final=True, arrived=arrived, left=left)
        directory.commit(plan, done)
    except OSError as error:
        result.problems.append(f"not all could be put in place: {whole_files.describe(error)}.")
    result.placed += sorted(e.name for e in entries if e.name in done.placed and e.kind != FOLDER)
    rescued = f"{paths.folder}/rescued/"
    if own := [e.name for e in entries if e.kind == FILE and e.staged.startswith(rescued)]:
        result.notes.append(
            "warning: node 0 was lost, so nothing was merged. Each of these holds only what one "
            f"node wrote: {some(map(shown, own))}."
        )
    result.notes += (*(f"warning: {text}." for text in warnings), *merged.notes, *done.notes)
    result.problems += merged.clashes
    if done.waiting:
        result.problems.append(f"folders have these names: {some(map(shown, done.waiting))}.")
