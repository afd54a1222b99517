"""Record an attempt's result before any file travels, so that a restart need not compute again.

The result belongs in the *ledger*, the file in the spool that later attempts read. But first the
files need their names, which can take long, and the access point may be out of reach. So node 0
puts the result into its kept copy as soon as the nodes have listed their files. It does so again
with the names, if the ledger cannot be written. `kept_results` is how the next attempt finds it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from condor_mpi.model.files.manifest import Entry, manifest_digest
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.ports import FinalLine
from condor_mpi.protocol.tasks import NEVER, Deadline, GaveUp, Task

_TO_KEEP = 5
_FOR_THE_LEDGER = 0.5  # seconds, after which the result is kept even if no write has failed


def keep_result(
    attempt: Attempt, entries: Sequence[Entry], line: FinalLine, is_named: bool
) -> Task[str]:
    """Put the result into node 0's kept copy. Returns the copy's path, or "" if that has failed."""

    def keep() -> Task[str]:
        yield attempt.port.has_all_output
        work = partial(attempt.port.keep_result, entries, line, is_named)
        return (yield from attempt.port.in_thread(work))

    with suppress(GaveUp):
        return (yield from attempt.tasks.within(_TO_KEEP, keep()))
    return ""


class Recording:
    """Writes the manifest and the result, and keeps trying in the background.

    `final` has the fields of the ledger's `final` line. It is None for an unfinished attempt.
    """

    def __init__(
        self, attempt: Attempt, entries: Sequence[Entry], final: Mapping[str, object] | None
    ) -> None:
        self._attempt, self._entries, self._final = attempt, entries, final
        self._troubles: list[str] = []  # why each try has failed
        self.is_done = self.is_over = False  # done: it is written; over: no more tries follow

    def _line(self, final: Mapping[str, object], lengths: Mapping[str, int]) -> dict[str, object]:
        return {**final, "digest": manifest_digest(self._entries), "streams": lengths}

    def _write(self) -> None:
        store = self._attempt.store
        lengths = store.secure_result(self._entries)
        store.note("listed", attempt=self._attempt.number)
        if self._final:
            store.note("final", **self._line(self._final, lengths))
        self.is_done = True

    def _keep_trying(self, deadline: Deadline) -> Task[None]:
        attempt, forever = self._attempt, self._attempt.after(NEVER)
        yield lambda: attempt.port.flushed() or deadline.passed or attempt.answers_due.passed
        yield from attempt.try_to("record the result", self._write, forever, self._troubles.append)
        self.is_over = True

    def _has_tried(self) -> bool:
        return self.is_over or bool(self._troubles)

    def begin(self, deadline: Deadline) -> Task[str]:
        """Start writing, and wait for the first try. Returns the kept copy's path, if used."""
        attempt, kept = self._attempt, ""
        attempt.tasks.start(self._keep_trying(deadline))
        yield from attempt.tasks.until(self._has_tried, _FOR_THE_LEDGER)
        if self._final and not self.is_done:
            line = partial(self._line, self._final)
            kept = yield from keep_result(attempt, self._entries, line, is_named=True)
        yield lambda: self._has_tried() or deadline.passed or attempt.nodes.cutoff.passed
        return kept
