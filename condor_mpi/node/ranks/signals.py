"""What a signal to this node means, and what is done about it.

A *stop signal*, such as SIGTERM, ends the attempt. A *warning* is SIGUSR1 or SIGUSR2, which is
passed on to all ranks. Grid Engine may also send a warning to the ranks itself, and they must not
get it twice.
"""

from __future__ import annotations

import os

from condor_mpi.batch.site import Site
from condor_mpi.lean import signal
from condor_mpi.model.hints import Callable
from condor_mpi.node.loop import Loop
from condor_mpi.node.ranks.reaper import Reaper
from condor_mpi.process import children, linux
from condor_mpi.protocol import messages
from condor_mpi.protocol.requests import Signal
from condor_mpi.protocol.tasks import NEVER, Task, never
from condor_mpi.protocol.worker.worker import Worker

FOR_THE_RANKS = (signal.SIGUSR1, signal.SIGUSR2)
_SAME_WARNING = 4  # seconds
_WITHOUT_WATCHDOG = 5  # seconds that we allow ourselves for writing the record
# How long a warning waits to see whether the batch system gives it to the ranks itself.
# Grid Engine sends USR1 to the first host only, and USR2 to each host by a separate message.
_WAIT_FOR_TWIN = {int(signal.SIGUSR1): 0.3, int(signal.SIGUSR2): 1.5}


class Signals:
    """Receives the node's signals. `watchdog` is the pipe from its watchdog, if it has one."""

    def __init__(self, site: Site, loop: Loop, reaper: Reaper, watchdog: int | None) -> None:
        self._site, self._loop, self._reaper = site, loop, reaper
        self._worker: Worker | None = None
        self._send: Callable[[object], None] = lambda message: None
        self._interrupts = 0
        self._last_warned: dict[int, float] = {}  # when the ranks last got each warning signal
        self._waiting: set[int] = set()
        self.early: tuple[int, int] | None = None  # a stop signal and its sender, before we met
        self.has_stopped = False  # a stop signal has come, at any time
        own = linux.signal_descriptor({*self._site.stop_signals, *FOR_THE_RANKS, signal.SIGCHLD})
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._loop.watch(own, lambda: self._read_own(own))
        if watchdog is not None:
            self._loop.watch(watchdog, lambda: self._read_watchdog(watchdog))

    def attach(self, worker: Worker, send: Callable[[object], None]) -> None:
        self._worker, self._send = worker, send
        if early := self.early:
            self._loop.post(lambda: self._stop(*early))

    def _read_own(self, descriptor: int) -> None:
        for number, sender in linux.read_signals(descriptor):
            if number == signal.SIGCHLD:
                self._reaper.reap()
                continue
            # Like the ranks, we are outside the job's process group. So they got this signal too.
            if self._site.may_warn_every_process:
                self._last_warned[number] = self._loop.now()
            self._handle(number, sender)

    def _read_watchdog(self, pipe: int) -> None:
        numbers = os.read(pipe, 64)
        for number in numbers:
            self._handle(number, 0)
            self._interrupts += number == signal.SIGINT
        if not numbers:
            self._loop.watch(pipe, None)
            self._stop(signal.SIGKILL, 0)
        if not numbers or self._interrupts > 1:
            self._loop.tasks.start(self._loop.in_thread(_kill_ranks))

    def ranks_had_already(self, request: Signal) -> bool:
        """Whether the batch system has given this very warning to the ranks itself."""
        if not (request.echo and self._site.may_warn_every_process):
            return False
        if self._loop.now() - self._last_warned.get(request.number, -NEVER) < _SAME_WARNING:
            return True
        self._last_warned[request.number] = self._loop.now()
        return False

    def _handle(self, number: int, sender: int) -> None:
        if number in self._site.stop_signals:
            self._stop(number, sender)
        elif not self._site.may_warn_every_process:
            self._send(messages.Warned(number))
        elif number not in self._waiting:
            self._waiting.add(number)
            self._loop.tasks.start(self._warn_later(number))

    def _warn_later(self, number: int) -> Task[None]:
        yield from self._loop.tasks.until(never, _WAIT_FOR_TWIN[number])
        self._waiting.remove(number)
        self._send(messages.Warned(number))

    def _stop(self, number: int, sender: int) -> None:
        self.has_stopped = True
        if not self._worker:
            self.early = number, sender
            return
        eviction = self._site.is_eviction(sender)
        seconds = _WITHOUT_WATCHDOG if number == signal.SIGKILL else NEVER
        self._worker.signalled(int(number), eviction, seconds)
        self._loop.tasks.start(self._learn_time_left(self._worker, int(number), eviction))

    def _learn_time_left(self, worker: Worker, number: int, eviction: bool) -> Task[None]:
        """Ask the batch system how long the node has left. That can only shorten the stop."""
        began = self._loop.now()
        if (seconds := (yield from self._loop.in_thread(self._site.killing_timeout))) < NEVER:
            worker.signalled(number, eviction, began + seconds - self._loop.now())
        if (seconds := (yield from self._loop.in_thread(self._site.await_abandonment))) < NEVER:
            worker.signalled(number, eviction, seconds)


def _kill_ranks() -> None:
    """Kill the ranks' processes, or all processes if the ranks have none left.

    The launcher is otherwise ended later, as its daemons would complain of its death.
    """
    from condor_mpi.process import tree

    members = tree.descendants()
    for member in [m for m in members if m.tag != 0] or members:
        children.send(member.pid, signal.SIGKILL)
