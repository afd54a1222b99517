"""Start this node's children, and tell whoever started one how it has ended."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from condor_mpi.model.hints import Callable
from condor_mpi.node.ranks.usage import Accounting
from condor_mpi.process import children
from condor_mpi.protocol.tasks import Clock

Ended = Callable[[int, str], object]  # gets the status, and the reason if `exec` has failed


class Reaper:
    def __init__(self, clock: Clock) -> None:
        self.accounting = Accounting(clock)
        self._started: dict[int, tuple[int | None, Ended]] = {}  # by pid
        self._pauses = 0

    def start(
        self, command: children.Command, descriptors: Mapping[int, int], on_end: Ended, tag: int = 0
    ) -> int:
        """Start a child, and return its pid.

        Only the loop's thread may call this, as a child is killed when its parent thread ends.
        """
        pid, report = children.start(command, descriptors, tag)
        os.set_blocking(report, False)
        self._started[pid] = report, on_end
        return pid

    def adopt(self, pid: int, on_end: Ended) -> int:
        """Tell of the end of a child that has just been started, and has passed its `exec`."""
        self._started[pid] = None, on_end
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
        for reaped in () if self._pauses else children.reap():
            self.accounting.count(reaped)
            if reaped.pid in self._started:
                (report, on_end), failure = self._started.pop(reaped.pid), b""
                if report is not None:
                    with suppress(BlockingIOError):
                        failure = os.read(report, 4096)
                    os.close(report)
                on_end(reaped.status, os.fsdecode(failure))
