"""A node's way of ending its processes: signal once, wait, kill, and make sure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from condor_mpi.protocol.requests import EVERY_LAUNCH, Halted
from condor_mpi.protocol.tasks import Deadline, Task, Tasks

_AFTER_KILL = 2.0
_LAST_OUTPUT = 1.0  # for a `tee` or the like that outlives its rank
_POLL = 0.05


class Processes(Protocol):
    """`launch` may be EVERY_STEP."""

    def stop(self, launch: int, number: int) -> None:
        """Signal the ranks that have not been told to stop yet, and start no more."""

    def busy(self, launch: int) -> bool: ...

    def kill(self, launch: int) -> None: ...

    def halted(self, launch: int) -> Halted: ...

    def output_open(self, launch: int) -> bool: ...

    def end_launcher(self, launch: int) -> None: ...

    def close_output(self, launch: int) -> None: ...

    def any_left(self) -> bool: ...

    def signal_strays(self, kill: bool) -> Sequence[str]:
        """TERM, once, or KILL for whatever still runs. Returns what that was."""


class Stopping:
    def __init__(self, processes: Processes, tasks: Tasks) -> None:
        self._processes, self._tasks = processes, tasks
        self.kill_by = Deadline(tasks.clock)  # however long a grace is asked for
        self.give_up_by = Deadline(tasks.clock)  # on processes that outlast KILL
        self._grace: dict[int, Deadline] = {}

    def _grace_of(self, launch: int, seconds: float) -> Deadline:
        deadline = self._grace.setdefault(launch, Deadline(self._tasks.clock))
        deadline.shorten(seconds)
        return deadline

    def _after_kill(self) -> float:
        return max(2 * _POLL, min(_AFTER_KILL, self.give_up_by.left))

    def halt(self, launch: int, number: int, grace: float) -> Task[Halted]:
        processes, deadline = self._processes, self._grace_of(launch, grace)
        processes.stop(launch, number)
        yield lambda: not processes.busy(launch) or deadline.passed or self.kill_by.passed
        if processes.busy(launch):
            processes.kill(launch)
            yield from self._tasks.until(lambda: not processes.busy(launch), self._after_kill())
        return processes.halted(launch)

    def clean_up(self, launch: int, grace: float) -> Task[Sequence[str]]:
        processes, deadline = self._processes, self._grace_of(launch, grace)
        yield from self._tasks.until(
            lambda: not processes.output_open(launch) or self.kill_by.passed, _LAST_OUTPUT
        )
        processes.end_launcher(launch)
        survivors = (yield from self._end_strays(deadline)) if launch == EVERY_LAUNCH else ()
        processes.close_output(launch)
        self._grace.pop(launch, None)
        return survivors

    def _end_strays(self, deadline: Deadline) -> Task[Sequence[str]]:
        processes = self._processes

        def gone() -> bool:
            return not processes.any_left()

        if (yield from self._tasks.until(gone, 5 * _POLL)):
            return ()
        processes.signal_strays(kill=False)
        yield from self._tasks.until(lambda: gone() or self.kill_by.passed, max(deadline.left, 0.5))
        last = Deadline(self._tasks.clock, self._after_kill())
        while not gone():
            survivors = processes.signal_strays(kill=True)
            if last.passed:
                return survivors
            yield from self._tasks.until(gone, _POLL)
        return ()
