"""Once all output is staged: merge what the nodes shared, give it its names, and tell the user."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from condor_mpi.model.errors import Problem
from condor_mpi.model.files import globs
from condor_mpi.model.files.commit_rules import Committed, Merged, Plan
from condor_mpi.model.files.entries import gather
from condor_mpi.model.files.manifest import FOLDER, Entry, changes_of, manifest_digest
from condor_mpi.model.hints import Callable, TypeVar
from condor_mpi.model.values import plural, shown, some
from condor_mpi.protocol.head.attempt import Attempt, StoreError
from condor_mpi.protocol.tasks import Deadline, Task

T = TypeVar("T")
_BRIEFLY = 10
_SHARE_A_DIRECTORY = (
    "have each node write a file of its own, or one rank write this one; "
    "or run the job on a shared file system (--shared-fs)."
)


class Committing:
    """Commits one plan. `complaints` are about files left out of it after it was recorded."""

    def __init__(
        self, attempt: Attempt, plan: Plan, deadline: Deadline, complaints: Sequence[Problem]
    ) -> None:
        self._attempt, self._complaints = attempt, complaints
        self._plan = plan._replace(checkpoint=attempt.options.checkpoint)
        self._store, self._directory = attempt.store, attempt.store.directory
        # If the uploads have only just met the deadline, the commit still gets a little time.
        self._deadline = deadline if deadline.left > _BRIEFLY else attempt.after(_BRIEFLY)
        self._done = Committed()
        self.is_complete = False  # every file is where the rules want it

    @property
    def placed(self) -> Sequence[Entry]:
        if len(self._done.placed) == len(self._plan.entries):
            return self._plan.entries
        return gather(entry for entry in self._plan.entries if entry.name in self._done.placed)

    def run(self, recorded: bool) -> Task[list[Problem]]:
        """Merge and commit the files. Returns the problems, which turn a success into a failure."""
        attempt, merged, why = self._attempt, Merged(self._plan.entries), ""
        try:
            if not recorded:
                raise StoreError("the result could not be recorded in the job's spool")
            if any(entry.shares for entry in self._plan.entries):
                merged = yield from self._do(
                    partial(self._directory.merge, merged.entries, self._done)
                )
            self._plan = self._plan._replace(entries=merged.entries)
            yield from self._do(partial(self._record, merged))
            yield from self._do(partial(self._directory.commit, self._plan, self._done))
            self.is_complete = True
        except StoreError as error:
            why = str(error)
        line = yield from attempt.try_to(
            "list the replaced files", self._directory.replaced, attempt.after(_BRIEFLY)
        )
        for text in filter(None, dict.fromkeys((*merged.notes, *self._done.notes, line))):
            attempt.port.say(text)
        problems = [Problem(text, _SHARE_A_DIRECTORY) for text in merged.clashes[:10]]
        if more := merged.clashes[10:]:
            problems.append(Problem(f"{plural(len(more), 'other file')} cannot be merged either."))
        return problems + self._account_for_the_rest(why)

    def _do(self, work: Callable[[], T]) -> Task[T]:
        seen = self._done.steps, len(self._done.placed)

        def note_progress() -> bool:
            """Extend the deadline on progress. After a retry, only placed files count as that."""
            nonlocal seen
            now = (seen[0] if troubled else self._done.steps), len(self._done.placed)
            if now != seen:
                seen = now
                self._deadline.note_progress()
            return False

        def waiting_for(trouble: str) -> None:
            troubled.append(trouble)
            self._attempt.waiting_for(f"the output cannot be put in place yet: {trouble}")

        troubled: list[str] = []
        return self._attempt.on_access_point(work, self._deadline, waiting_for, note_progress)

    def _record(self, merged: Merged) -> None:
        """Record that all is staged, so that a restart or `recover` can finish the commit."""
        plan = self._plan
        if plan.final:
            self._store.note(
                "staged",
                attempt=plan.attempt,
                digest=manifest_digest(plan.entries),
                complaints=[str(complaint) for complaint in self._complaints],
                inputs=self._directory.changes_inputs(plan),
            )
        self._store.save_manifest(plan.attempt, plan.entries)
        if saved := plan.checkpoint:
            named = (entry for entry in plan.entries if globs.matches(entry.source, saved))
            self._directory.note_written(changes_of(named))
        self._directory.discard(merged.spent)

    def _account_for_the_rest(self, why: str) -> list[Problem]:
        """Report the files that did not get their names. `why` is the error, if there was one."""
        paths, placed = self._attempt.facts.paths, self._done.placed
        left = [
            shown(entry.name)
            for entry in self._plan.entries
            if entry.name not in placed and (why or not (entry.kind == FOLDER or entry.shares))
        ]
        if not left:
            return [Problem(f"the delivery could not be finished: {why}.")] if why else []
        if not why:
            unfinished = "an attempt that did not finish replaces nothing and changes no input"
            why = "a folder has taken the name" if self._plan.final else unfinished
        problem = Problem(
            f"{plural(len(left), 'file')} {'wait' if left[1:] else 'waits'} in {paths.staging}/: "
            f"{some(sorted(left))}.\nCause: {why}.",
            f"`condor-mpi recover {paths.job}` puts {'them' if left[1:] else 'it'} in place.",
        )
        return [problem]
