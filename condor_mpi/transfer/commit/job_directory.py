"""The job's directory, as node 0's head and `condor-mpi recover` use it. Every call blocks."""

from __future__ import annotations

import stat
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from condor_mpi.model.files.commit_rules import Committed, Merged, Plan, Survey
from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.commit import checksum_lists, replaced, staging, survey
from condor_mpi.transfer.commit.placing import Commit
from condor_mpi.transfer.commit.view import Inputs


class JobDirectory:
    """`protocol.ports.JobDirectory` says what each method does."""

    def __init__(self, files: FileSystem, paths: RecordPaths, inputs: Collection[str] = ()) -> None:
        self._files, self._paths, self._inputs = files, paths, inputs
        self.own_since = float("inf")  # as in a Plan

    def survey(
        self, entries: Sequence[Entry], checkpoint: Sequence[str], others: Sequence[str]
    ) -> Survey:
        return survey.survey(self._files, entries, checkpoint, others)

    def links_among(self, paths: Sequence[str]) -> list[str]:
        found = ((path, whole_files.stat_or_none(self._files, path)) for path in paths)
        return [path for path, about in found if about and stat.S_ISLNK(about.mode)]

    def choose_staging(
        self, attempt: int, entries: Sequence[Entry], final: bool
    ) -> Sequence[Entry]:
        return staging.choose(self._files, self._paths, attempt, entries, final)

    def open_staging(self) -> None:
        whole_files.make_folder(self._files, self._paths.staging, 0o700)

    def still_staged(self, entries: Sequence[Entry]) -> list[Entry]:
        return staging.still_staged(self._files, entries)

    def delivered(self, entries: Sequence[Entry]) -> list[Entry]:
        return [entry for entry in entries if staging.is_delivered(self._files, entry)]

    def unprotect(self, entries: Sequence[Entry], linked_too: bool) -> None:
        for entry in (entry for entry in entries if entry.mode & 0o222):
            found = whole_files.stat_or_none(self._files, entry.name)
            may_change = found and (linked_too or found.links == 1)
            if found and may_change and found.mode == stat.S_IFREG | entry.mode & 0o555:
                with suppress(PermissionError):
                    self._files.chmod(entry.name, entry.mode)

    def tidy(self, entries: Sequence[Entry]) -> None:
        staging.tidy(self._files, self._paths, entries)

    def tidy_rescued(self, before: int) -> None:
        staging.tidy_rescued(self._files, self._paths, before)

    def changes_inputs(self, plan: Plan) -> bool:
        inputs = Inputs(self._files, {*self._inputs, *plan.inputs})
        return any(entry.base or inputs.cover(entry.name) for entry in plan.entries)

    def merge(self, entries: Sequence[Entry], done: Committed) -> Merged:
        from condor_mpi.transfer.commit.merging import merge_all

        return merge_all(self._files, self._paths, entries, done.step)

    def discard(self, staged: Iterable[str]) -> None:
        for path in staged:
            with suppress(FileNotFoundError):
                self._files.unlink(path)
            staging.prune(self._files, self._paths, [path])

    def note_written(self, lines: Sequence[str]) -> None:
        checksum_lists.add(self._files, self._paths, checksum_lists.WRITTEN, lines)

    def written(self, directories: Collection[str]) -> set[str]:
        return checksum_lists.written(self._files, directories)

    def _completed(self, plan: Plan) -> Plan:
        return plan._replace(inputs={*self._inputs, *plan.inputs}, own_since=self.own_since)

    def commit(self, plan: Plan, done: Committed) -> None:
        Commit(self._files, self._paths, self._completed(plan), done).run()

    def replaced(self) -> str:
        return replaced.summary(self._files, self._paths)
