"""Record an attempt's result before any file travels, so that a restart need not compute again.

The result belongs in the *ledger*, the file in the spool that later attempts read. If that cannot
be written, node 0 puts the result into its kept copy. The next attempt then finds it there, and
writes it to the ledger.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from condor_mpi.model.files.lines import Line, decode_lines
from condor_mpi.model.files.manifest import Entry, manifest_digest
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt, StoreError
from condor_mpi.protocol.tasks import NEVER, Deadline, GaveUp, Task

_TO_KEEP = 5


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

    def _keep_trying(self) -> Task[None]:
        attempt, forever = self._attempt, self._attempt.after(NEVER)
        yield from attempt.try_to("record the result", self._write, forever, self._troubles.append)
        self.is_over = True

    def _has_tried(self) -> bool:
        return self.is_over or bool(self._troubles)

    def begin(self, deadline: Deadline, may_keep: bool) -> Task[str]:
        """Start writing, and wait for the first try. Returns the kept copy's path, if used."""
        attempt, kept = self._attempt, ""

        def is_late() -> bool:
            return deadline.passed or attempt.answers_due.passed

        yield lambda: attempt.port.flushed() or is_late()
        attempt.tasks.start(self._keep_trying())
        yield lambda: self._has_tried() or is_late()
        if self._final and may_keep and not self.is_done:
            keep = partial(
                attempt.port.keep_result, self._entries, partial(self._line, self._final)
            )
            with suppress(GaveUp):
                kept = yield from attempt.tasks.within(_TO_KEEP, attempt.port.in_thread(keep))
        yield lambda: self._has_tried() or deadline.passed or attempt.nodes.cutoff.passed
        return kept


def record_kept_result(attempt: Attempt) -> Task[Line | None]:
    """Look for the previous attempt's result in a kept copy, and write it to the ledger.

    Returns its `final` line, or None if no node can read one or it cannot be written.
    """
    number, ledger, nodes = attempt.number - 1, attempt.facts.ledger, attempt.nodes
    deadline = attempt.for_delivery(0)
    found = yield from attempt.drop_late_nodes(nodes.ask_all(requests.FindKept(number), deadline))
    readers = {
        path: node for node in sorted(found)[::-1] for maker, path in found[node] if not maker
    }
    for path, node in readers.items():
        asked = {node: requests.SpoolKeptResult(number, path, ledger.key)}
        answers = yield from attempt.drop_late_nodes(nodes.ask(asked, deadline))
        for line in decode_lines(answers.get(node, b"")):
            if (line["attempt"], line["completions"]) == (number, ledger.completions):
                line["kept"].setdefault("0", f"{nodes.members[node].host}:{path}")
                return (yield from _record(attempt, line, deadline))
    return None


def _record(attempt: Attempt, final: Line, deadline: Deadline) -> Task[Line | None]:
    def write() -> None:
        attempt.store.note("listed", attempt=final["attempt"])
        attempt.store.note(**final)

    try:
        yield from attempt.on_access_point(write, deadline, attempt.waiting_for, attempt.decided)
    except StoreError:
        return None
    return final
