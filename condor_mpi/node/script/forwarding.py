"""Pass the signals that a script's `mpirun` gets on to its launch.

A USR1 or USR2 for the whole job reaches the ranks directly. Many scripts also forward it to
`mpirun`, but each rank is to get it only once.
"""

from __future__ import annotations

from condor_mpi.node.loop import Loop
from condor_mpi.node.ranks.processes import NodeProcesses
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.launch import Launch
from condor_mpi.protocol.tasks import NEVER, Task, never

# All in seconds.
_SAME_SIGNAL = 0.25  # a signal to a process group reaches the command and also its subshell
_SAME_WARNING = 5
_FOR_THE_JOBS_WARNING = 2


class Forwarding:
    """For one call of a launcher. With `may_be_early`, the batch system may signal it directly."""

    def __init__(
        self, loop: Loop, attempt: Attempt, processes: NodeProcesses, may_be_early: bool
    ) -> None:
        self._loop, self._attempt, self._processes = loop, attempt, processes
        self._may_be_early = may_be_early
        self._launch: Launch | None = None
        self._began = NEVER
        self._last: dict[int, float] = {}  # when the command last got each signal
        self.is_cancelled = self._is_over = False

    def begin(self, launch: Launch) -> None:
        self._launch, self._began = launch, self._loop.now()
        launch.cancelled |= self.is_cancelled

    def cancel(self) -> None:
        self.is_cancelled = True
        if self._launch:
            self._launch.cancelled = True

    def end(self) -> None:
        self._is_over = True

    def receive(self, number: int) -> None:
        now, before = self._loop.now(), self._last.get(number, -NEVER)
        if now - before > _SAME_SIGNAL:
            self._last[number] = now
            self._loop.tasks.start(self._pass_on(number, before))

    def _pass_on(self, number: int, before: float) -> Task[None]:
        if self._may_be_early:
            yield from self._loop.tasks.until(never, _FOR_THE_JOBS_WARNING)
        if (yield from self._repeats_the_jobs(number, before)):
            return
        # Otherwise only some ranks would get it, or none.
        yield lambda: self._is_over or (self._launch and self._launch.has_started)
        if self._launch and not self._is_over:
            request = requests.Signal(number, launch=self._launch.number)
            self._attempt.tell_nodes("warn the ranks", request)

    def _repeats_the_jobs(self, number: int, before: float) -> Task[bool]:
        """Whether these ranks have had the signal. The command got the previous one at `before`."""
        warned = self._processes.last_warned.get(number, -NEVER)
        if warned < self._began:
            return False
        if self._loop.now() - warned <= _SAME_WARNING:
            return True
        # A shell runs its trap only when its command has ended, which can be much later.
        return before < warned and (yield from self._processes.driver_catches(number))
