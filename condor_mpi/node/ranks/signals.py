"""What a signal to this node means, and what is done about it."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from importlib import import_module
from typing import Callable

from condor_mpi.node.context import Context
from condor_mpi.node.ranks.usage import Accounting
from condor_mpi.process import children, linux
from condor_mpi.protocol import messages
from condor_mpi.protocol.tasks import Task
from condor_mpi.protocol.worker.worker import Worker

FOR_THE_RANKS = (signal.SIGUSR1, signal.SIGUSR2)
_WITHOUT_WATCHDOG = 5  # seconds that we allow ourselves for writing the record
# How long a warning waits to see whether the batch system gives it to the ranks itself.
# Grid Engine sends USR1 to the first host only, and USR2 to each host by a separate message.
_WAIT_FOR_TWIN = {int(signal.SIGUSR1): 0.3, int(signal.SIGUSR2): 1.5}


class Signals:
    """`watchdog` is the pipe from this node's watchdog, if it has one."""

    def __init__(self, context: Context, accounting: Accounting, watchdog: int | None) -> None:
        self._context, self._site, self._loop, self._accounting = (
            context,
            context.site,
            context.loop,
            accounting,
        )
        self._worker: Worker | None = None
        self._send: Callable[[object], None] = lambda message: None
        self._guarded, self._interrupts = watchdog is not None, 0
        self._waiting: set[int] = set()
        self.early: tuple[int, int] | None = None  # a stop signal and its sender, before we met
        own = linux.signal_descriptor({*self._site.stop_signals, *FOR_THE_RANKS, signal.SIGCHLD})
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._loop.watch(own, lambda: self._read_own(own))
        if watchdog is not None:
            self._loop.watch(watchdog, lambda: self._read_watchdog(watchdog))

    def attach(self, worker: Worker, send: Callable[[object], None]) -> None:
        self._worker, self._send = worker, send
        if self._guarded:  # a batch system removes $TMPDIR, and psutil in it, as it kills the job
            with suppress(ImportError):  # the run has then been refused, with the reason
                import_module("condor_mpi.process.tree")
        if early := self.early:
            self._loop.post(lambda: self._stop(*early))

    def _read_own(self, descriptor: int) -> None:
        for number, sender in linux.read_signals(descriptor):
            if number == signal.SIGCHLD:
                for reaped in children.reap():
                    self._accounting.count(reaped)
                    if on_end := self._context.on_end.pop(reaped.pid, None):
                        on_end(reaped)
                continue
            if self._site.may_warn_every_process:  # we are outside the top group, as ranks are
                self._context.last_warned[number] = self._loop.now()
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
            from condor_mpi.process import tree

            # The launcher is left to the usual order: its daemons would complain of its death.
            members = tree.descendants()
            for member in [m for m in members if m.tag != 0] or members:
                children.send(member.pid, signal.SIGKILL)

    def _handle(self, number: int, sender: int) -> None:
        if number in self._site.stop_signals:
            self._stop(number, sender)
        elif not self._site.may_warn_every_process:
            self._send(messages.Warned(number))
        elif number not in self._waiting:
            self._waiting.add(number)
            self._loop.tasks.start(self._warn_later(number))

    def _warn_later(self, number: int) -> Task[None]:
        yield from self._loop.tasks.until(lambda: False, _WAIT_FOR_TWIN[number])
        self._waiting.remove(number)
        self._send(messages.Warned(number))

    def _stop(self, number: int, sender: int) -> None:
        if not self._worker:
            self.early = number, sender
            return
        began = self._loop.now()
        seconds = _WITHOUT_WATCHDOG if number == signal.SIGKILL else self._site.killing_timeout()
        eviction = self._site.is_eviction(sender)
        self._loop.tasks.start(self._hurry_if_abandoned(self._worker, number, eviction))
        self._worker.signalled(int(number), eviction, began + seconds - self._loop.now())

    def _hurry_if_abandoned(self, worker: Worker, number: int, eviction: bool) -> Task[None]:
        left = self._loop.background(self._site.await_abandonment)
        yield lambda: left.done
        if left.value and left.value < float("inf"):
            worker.signalled(int(number), eviction, left.value)
