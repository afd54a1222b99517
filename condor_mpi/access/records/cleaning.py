"""Remove what ended jobs have left in a directory's `.condor-mpi/`.

A *study* is an array, or a job that was queued to wait for others. Each has a folder with its plan.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from condor_mpi.access.errors import CommandError, IsArrayError
from condor_mpi.access.follow.lookup import JobInfo, look_up
from condor_mpi.access.follow.record import Record
from condor_mpi.access.follow.status import status_of
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import REMOVED
from condor_mpi.access.records.undelivered import Undelivered, own_spool, spare_copies, undelivered
from condor_mpi.access.study.folder import StudyFolder
from condor_mpi.access.study.tasks import Tasks
from condor_mpi.model.errors import CondorMpiError, UsageError
from condor_mpi.model.files.manifest import FILE, decode_manifest
from condor_mpi.model.files.paths import OF_A_SANDBOX, RECORDS, STUDIES
from condor_mpi.model.outcome import FAILED, FINISHED, LIMIT, REFUSED, STOPPED
from condor_mpi.model.values import shown
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.local_files import LocalFiles

RECORD, REPLACED, UNDELIVERED, NAMED = "record", "replaced", "undelivered", "named"
_SHARED = ("files", "spool", "studies")  # the folders in .condor-mpi/ that are no job's record
_ROOT = LocalFiles("/")


@dataclass(frozen=True)
class Leftover:
    """One kind of file that one job has left. `kept` says why it stays, if it does."""

    job: str
    kind: str
    files: int
    bytes: int
    kept: str | None
    paths: list[str]


def leftovers(directory: Path, names: Sequence[str], kinds: Iterable[str]) -> list[Leftover]:
    """List what there is to clean in `directory`, and what must stay. Nothing is removed.

    `names` are jobs, or paths in their records. With no names, everything is looked at. Run records
    are always meant to go, and replaced or undelivered files only if `kinds` has them.
    """
    records, wanted = directory / RECORDS, {RECORD, *kinds}
    found: list[Leftover] = []
    if not names:
        for name in sorted(whole_files.names_in(_ROOT, str(records)), key=_by_number):
            if name not in _SHARED and (records / name).is_dir():
                found += _of_job(_job_of(records / name), wanted)
        studies = {path: _of_study(path, is_named=False) for path in _studies(directory)}
        found += studies.values()
        found += _submitted_files(records / "files", studies)
        found += _empty_sandbox_folders(directory)
    for name in names:
        path = Path(os.path.abspath(name))
        if record := next((above for above in path.parents if above.parent.name == RECORDS), None):
            found.append(_named(_job_of(record), path))
        else:
            try:
                found += _of_job(look_up(name), wanted)
            except IsArrayError as array:
                found.append(_of_study(array.folder, is_named=True))
    return found


def remove(leftover: Leftover) -> None:
    """Delete a leftover's paths, and the folders in `.condor-mpi/` that this leaves empty."""
    for top in leftover.paths:
        _unprotect(Path(top))
        for path, found in whole_files.walk(_ROOT, top):
            if stat.S_ISDIR(found.mode) and found.mode & 0o700 != 0o700:
                os.chmod(path, found.mode | 0o700)
        whole_files.remove_tree(_ROOT, top)
        for above in Path(top).parents:
            if RECORDS in above.parent.parts:
                with suppress(OSError):
                    above.rmdir()


def _unprotect(top: Path) -> None:
    """Give a checkpoint's files their own modes back, before the checkpoint is deleted.

    A delivered file is read-only for as long as it is also part of a checkpoint.
    """
    for manifest in top.glob("*/manifest.json") if top.name == "checkpoints" else ():
        with suppress(ValueError, OSError):
            for entry in decode_manifest(manifest.read_bytes()):
                if entry.kind == FILE and (path := top.parents[2] / entry.name).is_relative_to(top):
                    path.chmod(entry.mode)


def _by_number(name: str) -> list[str]:
    return [part.zfill(20) for part in name.split(".")]


def _job_of(folder: Path) -> JobInfo:
    """The job that this record's folder belongs to.

    A job that has just started, or whose disk was full, has a folder but no events.
    """
    with suppress(CondorMpiError, OSError):
        if Record(folder).exists():
            return look_up(str(folder))
        if (info := look_up(folder.name)).record.folder == folder:
            return info
    return JobInfo(folder.name, Record(folder), None, False)


def _in_use(info: JobInfo) -> str | None:
    """Why the job's record must not be removed, or None if it may be."""
    folder = info.record.folder
    if folder.parent.name != RECORDS:
        raise UsageError(f"{folder} is not in a folder {RECORDS}/, so it is left alone.")
    if folder.is_symlink() or folder.stat().st_uid != os.getuid():
        return "it is someone else's"
    if info.queued or (info.record.exists() and not status_of(info).ended):
        return "the job has not ended"
    if info.group and schedd.queued(info.group.constraint, ["JobStatus"]):
        return "some of its members have yet to leave the queue"
    last = info.last_attempt()
    paused = not last.last("ended") or last.was_signalled or last.last("ended")["requeue"]
    if info.ad is None and paused and info.ran_under_htcondor:
        return "its queue cannot be asked whether it has ended; name its files to remove them"
    return None


def _measured(job: str, kind: str, paths: Iterable[Path], kept: str | None) -> Leftover:
    tops = sorted(map(str, paths))
    below = (found for top in tops for _, found in whole_files.walk(_ROOT, top))
    sizes = [found.size for found in below if not stat.S_ISDIR(found.mode)]
    return Leftover(job, kind, len(sizes), sum(sizes), kept, tops)


def _named(info: JobInfo, path: Path) -> Leftover:
    if not os.path.lexists(path):
        raise UsageError(f"there is no file {shown(str(path))}.")
    if not path.parent.resolve().is_relative_to(info.record.folder.resolve()):
        raise UsageError(f"{shown(str(path))} lies behind a link that leads out of the record.")
    if info.record.folder.name in _SHARED:
        raise CommandError(f"{path} may be in use; it is removed with the jobs that use it.")
    is_outside_htcondor = info.record.exists() and not info.ran_under_htcondor
    is_live = info.queued or (is_outside_htcondor and not status_of(info).ended)
    return _measured(
        info.record.folder.name, NAMED, [path], "the job has not ended" * is_live or None
    )


def _of_job(info: JobInfo, wanted: set[str]) -> Iterator[Leftover]:
    folder = info.record.folder
    if not folder.is_dir():
        return
    if in_use := _in_use(info):
        yield _measured(folder.name, RECORD, [folder], in_use)
        return
    attempts, stays = undelivered(info.record), None
    parts = {REPLACED: {folder / "replaced"}, UNDELIVERED: _undelivered_paths(info, attempts)}
    if UNDELIVERED not in wanted and any(attempt.missing for attempt in attempts):
        stays = "it names files that never arrived; --undelivered removes it"
    elif UNDELIVERED not in wanted and any(attempt.out_of_reach for attempt in attempts):
        stays = "it names files whose folder is away; --undelivered removes it"
    for kind, paths in parts.items():
        kept = None if kind in wanted else f"--{kind} removes them"
        if (leftover := _measured(folder.name, kind, paths, kept)).files:
            stays = stays or (kept and f"it is removed only with the {kind} files")
            yield leftover
        else:
            paths.clear()
    rest = set(folder.iterdir()).difference(*parts.values())
    spools = [Path(spool.folder)] if (spool := own_spool(info.record)) else []
    yield _measured(folder.name, RECORD, [*(rest or [folder]), *spools], stays)


def _undelivered_paths(info: JobInfo, attempts: Sequence[Undelivered]) -> set[Path]:
    """The paths that may hold the only copy of some of the job's work."""
    folder, last = info.record.folder, info.last_attempt()
    paths = {folder / "staged", folder / "rescued"}
    for attempt in attempts:
        paths.update(map(Path, spare_copies(info.record, attempt.attempt).values()))
        staged = (entry.staged for entry in (*attempt.waiting, *attempt.superseded))
        beside = (path for path in staged if os.path.basename(path).startswith(".staged-"))
        paths.update(folder.parent.parent / path for path in beside if RECORDS not in path)
    outcome = last.last("outcome").get("kind")
    if outcome != FINISHED or last.last("ended").get("exit_code") != 0:
        paths.add(folder / "checkpoints")  # which may be all that is left of the work
    is_over = outcome in (FINISHED, FAILED, LIMIT, STOPPED, REFUSED) and last.last("ended")
    # A group's node 0 may have waited long for a slot on which to hand its stdout over.
    may_have_waited = (spool := own_spool(info.record)) and os.path.exists(spool.gather_log)
    if not is_over or info.get("JobStatus", REMOVED if may_have_waited else None) == REMOVED:
        computed_in = last.last("resumed").get("computed_in", last.number)
        paths.update(info.record.stream(n, "stdout") for n in (computed_in, last.number))
    return paths


def _empty_sandbox_folders(directory: Path) -> Iterator[Leftover]:
    """The empty folders that HTCondor copies out of the sandbox of a node that is killed."""
    for path in (directory / name for name in OF_A_SANDBOX):
        if path.is_dir() and not path.is_symlink() and path.stat().st_uid == os.getuid():
            path.chmod(path.stat().st_mode | 0o700)
            if not (leftover := _measured("-", "a killed node's folders", [path], None)).files:
                yield leftover


def _studies(directory: Path) -> list[Path]:
    return [path for path in (directory / STUDIES).glob("*") if not path.is_symlink()]


def _of_study(path: Path, is_named: bool) -> Leftover:
    """The leftover for a study's folder.

    An array with failed tasks stays unless it is named, as only its plan tells which values failed.
    """
    study, name, kept = StudyFolder(path.resolve()), "-", "it is someone else's, or damaged"
    links = [
        link for link in path.parent.glob("*") if link.is_symlink() and link.resolve() == study.path
    ]
    with suppress(CondorMpiError, OSError):
        plan = study.load()
        name = study.id if plan.values else f"{plan.id}.0"
        if schedd.queued(f"{study.constraint} || ClusterId == {plan.id}", ["JobStatus"]):
            kept = "its jobs have not ended"
        elif plan.values and not is_named and Tasks(study).status().failed:
            kept = "`retry` needs it; name the array to remove it"
        else:
            kept = ""
    return _measured(name, "plan", [path, *links], kept or None)


def _submitted_files(folder: Path, studies: dict[Path, Leftover]) -> Iterator[Leftover]:
    """The submit files of ended jobs, and the wrappers and carried MPIs that only they use.

    Jobs share wrappers and MPIs. The copy of each job's submit file names those that it uses.
    """
    ended, used, needed = [], set(), set()
    for copy in (*folder.glob("*.sub"), *folder.parent.glob("studies/????????????/*.sub")):
        with suppress(OSError):
            named = re.findall(rb"%b/files/([\w.-]+)" % RECORDS.encode(), copy.read_bytes())
            paths = {folder / os.fsdecode(name) for name in named}
            if not studies[copy.parent].kept if copy.parent in studies else _has_ended(copy):
                ended += [copy] * (copy.parent == folder)
                used |= paths
            else:
                needed |= paths
    if ended or used - needed:
        yield _measured("-", "submit files", {*ended, *(used - needed)}, None)


def _has_ended(copy: Path) -> bool:
    """Whether the job of this copy of a submit file is ours, and is known to have ended."""
    if copy.stat().st_uid != os.getuid():
        return False
    record = copy.parent.parent / f"{copy.stem}.0"
    with suppress(CondorMpiError):
        info = _job_of(record) if record.is_dir() else look_up(copy.stem)
        return info.record.folder == record and not (
            _in_use(info) if record.is_dir() else info.queued
        )
    return False
