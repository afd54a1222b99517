"""A node's way of ending its processes: signal once, wait, kill, and make sure."""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.model.hints import Protocol
from condor_mpi.protocol.requests import EVERY_LAUNCH, Halted
from condor_mpi.protocol.tasks import Deadline, Task, Tasks

_AFTER_KILL = 2.0
_TO_LOOK, _TO_JUDGE = 2.0, 20.0  # seconds to check checkpoint files: before a signal, at the end
_LAST_OUTPUT = 1.0  # for a `tee` or the like that outlives its rank
_POLL = 0.05


class Processes(Protocol):
    """The node's processes. `launch` may be EVERY_LAUNCH.

    `patience` is how many seconds a check of the ranks' checkpoint files may take.
    """

    def stop(self, launch: int, number: int, patience: float) -> Task[None]:
        """Signal the ranks that have not been told to stop yet, and start no more."""

    def busy(self, launch: int) -> bool: ...

    def kill(self, launch: int, patience: float) -> Task[None]: ...

    def halted(self, launch: int, patience: float) -> Task[Halted]: ...

    def output_open(self, launch: int) -> bool: ...

    def end_launcher(self, launch: int) -> None: ...

    def close_output(self, launch: int) -> Task[None]: ...

    def any_left(self) -> bool: ...

    def signal_strays(self, kill: bool) -> Task[Sequence[str]]:
        """Send TERM (once to each) or KILL to whatever still runs. Returns their descriptions."""


class Stopping:
    def __init__(self, processes: Processes, tasks: Tasks) -> None:
        self._processes, self._tasks = processes, tasks
        self.kill_by = Deadline(tasks.clock)  # cuts short any grace that is asked for
        self.give_up_by = Deadline(tasks.clock)  # ends the wait for processes that outlast KILL
        self._grace: dict[int, Deadline] = {}

    def _grace_of(self, launch: int, seconds: float) -> Deadline:
        deadline = self._grace.setdefault(launch, Deadline(self._tasks.clock))
        deadline.shorten(seconds)
        return deadline

    def _at_most(self, seconds: float) -> float:
        return max(2 * _POLL, min(seconds, self.give_up_by.left))

    def halt(self, launch: int, number: int, grace: float) -> Task[Halted]:
        processes, deadline = self._processes, self._grace_of(launch, grace)
        yield from processes.stop(launch, number, self._at_most(max(_TO_LOOK, grace / 3)))
        yield lambda: not processes.busy(launch) or deadline.passed or self.kill_by.passed
        if processes.busy(launch):
            yield from processes.kill(launch, self._at_most(_TO_LOOK))
            yield from self._tasks.until(
                lambda: not processes.busy(launch), self._at_most(_AFTER_KILL)
            )
        return (yield from processes.halted(launch, self._at_most(_TO_JUDGE)))

    def clean_up(self, launch: int, grace: float) -> Task[Sequence[str]]:
        """End what a launch has left running. Returns the processes that outlasted KILL."""
        processes, deadline = self._processes, self._grace_of(launch, grace)
        yield from self._tasks.until(
            lambda: not processes.output_open(launch) or self.kill_by.passed, _LAST_OUTPUT
        )
        processes.end_launcher(launch)
        survivors = (yield from self._end_strays(deadline)) if launch == EVERY_LAUNCH else ()
        yield from processes.close_output(launch)
        self._grace.pop(launch, None)
        return survivors

    def _end_strays(self, deadline: Deadline) -> Task[Sequence[str]]:
        processes = self._processes

        def gone() -> bool:
            return not processes.any_left()

        if (yield from self._tasks.until(gone, 5 * _POLL)):
            return ()
        yield from processes.signal_strays(False)
        yield from self._tasks.until(lambda: gone() or self.kill_by.passed, max(deadline.left, 0.5))
        last = Deadline(self._tasks.clock, self._at_most(_AFTER_KILL))
        while not gone():
            survivors = yield from processes.signal_strays(True)
            if last.passed:
                return survivors
            yield from self._tasks.until(gone, _POLL)
        return ()
