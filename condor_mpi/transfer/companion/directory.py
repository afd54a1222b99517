"""Have the companion survey and commit many files.

The methods `survey` and `commit` run on the node and send a request. The functions of the same
names run in the companion and answer it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress

from condor_mpi.model.files.commit_rules import Committed, Plan, Survey
from condor_mpi.model.files.entries import PackedEntries, gather
from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.manifest import LINK, Entry
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.model.hints import Any, Callable
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.commit import survey as surveying
from condor_mpi.transfer.commit.job_directory import JobDirectory
from condor_mpi.transfer.commit.placing import Commit
from condor_mpi.transfer.companion.client import FEWEST_FILES, Companion, Unavailable
from condor_mpi.transfer.local_files import LocalFiles

Blocks = tuple[int, Sequence[bytes]]


class CompanionDirectory(JobDirectory):
    """A JobDirectory that hands work to the companion, if there is one and the files are many."""

    def __init__(
        self, files: FileSystem, paths: RecordPaths, inputs: Collection[str], companion: Companion
    ) -> None:
        super().__init__(files, paths, inputs)
        self._companion = companion

    def _blocks(self, entries: Sequence[Entry]) -> Blocks:
        if len(entries) < FEWEST_FILES or not self._companion.is_there():
            raise Unavailable
        return len(entries), PackedEntries.of(entries).blocks

    def survey(
        self, entries: Sequence[Entry], checkpoint: Sequence[str], others: Sequence[str]
    ) -> Survey:
        if len(entries) >= FEWEST_FILES and self._is_all_new(entries):
            return Survey({}, {}, set())
        with suppress(Unavailable):
            arguments = self._blocks(entries), list(checkpoint), list(others)
            return Survey(*self._companion.ask("survey", *arguments))
        return super().survey(entries, checkpoint, others)

    def _is_all_new(self, entries: Sequence[Entry]) -> bool:
        """Whether the entries lie in a few folders that do not exist yet, and none is a link."""
        tops = {"." if e.kind == LINK else e.name.partition("/")[0] or "/" for e in entries}
        with suppress(PermissionError):
            found = (whole_files.stat_or_none(self._files, top) for top in tops)
            return len(tops) < FEWEST_FILES and not any(found)
        return False

    def commit(self, plan: Plan, done: Committed) -> None:
        plan = self._completed(plan)
        rules = plan._replace(entries=())._asdict()
        state = done.placed, done.waiting, done.folders
        try:
            arguments = self._paths.job, self._blocks(plan.entries), rules, state
            reply = self._companion.ask("commit", *arguments, progress=done.step)
        except Unavailable:
            super().commit(plan, done)
            return
        unplaced, done.waiting, done.folders, notes, failure = reply
        done.placed.update(entry.name for entry in plan.entries if entry.name not in unplaced)
        done.notes += notes
        if failure:
            raise OSError(*failure)


def survey(
    root: str,
    _: Callable[[], None],
    blocks: Blocks,
    checkpoint: Sequence[str],
    others: Sequence[str],
) -> object:
    return tuple(surveying.survey(LocalFiles(root), PackedEntries(*blocks), checkpoint, others))


def commit(
    root: str, step: Callable[[], None], job: str, blocks: Blocks, rules: Any, state: Any
) -> object:
    plan = Plan(**rules)._replace(entries=gather(PackedEntries(*blocks)))
    done, failure = Committed(step), None
    done.placed, done.waiting, done.folders = state
    try:
        Commit(LocalFiles(root), RecordPaths(job), plan, done).run()
    except OSError as error:
        failure = error.errno, error.strerror
    unplaced = {entry.name for entry in plan.entries if entry.name not in done.placed}
    return unplaced, done.waiting, done.folders, done.notes, failure
