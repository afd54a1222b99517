"""Start this node's children, and tell whoever started one how it has ended."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from condor_mpi.model.hints import Callable
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.node.ranks.usage import Accounting
from condor_mpi.process import children
from condor_mpi.protocol.tasks import Clock

Ended = Callable[[int, str], object]  # gets the status, and the reason if `exec` has failed


class _Started(NamedTuple):
    on_end: Ended
    report: int | None = None  # tells why its `exec` has failed
    lifeline: Sequence[int] = ()  # see `process.bulk_start`


class Reaper:
    def __init__(self, clock: Clock) -> None:
        self.accounting = Accounting(clock)
        self._started: dict[int, _Started] = {}  # by pid
        self._pauses = 0

    def start(self, child: children.Child, on_end: Ended) -> int:
        """Start a child, and return its pid.

        Only the loop's thread may call this, as a child is killed when its parent thread ends.
        """
        pid, report = children.start(child)
        os.set_blocking(report, False)
        self._started[pid] = _Started(on_end, report)
        return pid

    def adopt(self, pid: int, on_end: Ended, lifeline: Sequence[int] = ()) -> int:
        """Tell of the end of a child that has been started in another way."""
        self._started[pid] = _Started(on_end, None, lifeline)
        return pid

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Reap nothing meanwhile, or the stop of a traced process would be taken for its end."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self.reap()

    def reap(self) -> None:
        if self._pauses:
            return
        # Those that we know come first, as the end of a helper may tell us whose the others are.
        for reaped in sorted(children.reap(), key=lambda one: one.pid not in self._started):
            self.accounting.count(reaped)
            if started := self._started.pop(reaped.pid, None):
                failure = b""
                if started.report is not None:
                    with suppress(BlockingIOError):
                        failure = os.read(started.report, 4096)
                    os.close(started.report)
                children.close_all(started.lifeline)
                started.on_end(reaped.status, os.fsdecode(failure))
