"""Look for MPI programs among the processes of ranks that are not in contact with their launcher.

An MPI program that never makes contact runs as a *singleton*, a world of one process.
`prepare.reading` finds most MPI programs by reading the rank's command. This search also finds
those that the command does not show, such as a program inside a container's image.
"""

from __future__ import annotations

import _thread
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

from condor_mpi.model.values import shown
from condor_mpi.node.loop import Loop
from condor_mpi.node.ranks.rank import Process, Rank
from condor_mpi.process import procfs
from condor_mpi.process.inotify import OPEN, Inotify
from condor_mpi.process.mpi_processes import MpiProcesses, executable_of
from condor_mpi.process.mpi_programs import asks_a_question
from condor_mpi.protocol.tasks import NEVER, Task

# The pause between looks is a share of the time since a rank started, or left contact.
_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 0.01, 1.0
# Every MPI reads one of these in MPI_Init, wherever it is installed and whatever its variables are.
# So a look follows at once when any process on the host opens one.
_CPUS, _READ_BY_MPI_INIT = "/sys/devices/system/cpu", ("possible", "cpu0/topology")
# Those extra looks are made only while the search has used less than this CPU time for each rank.
_FIRST_SECONDS, _SHARE_OF_A_CPU = 2.0, 0.005


class SingletonSearch:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._programs = loop, MpiProcesses()
        self._ranks: dict[Rank, set[Process]] = {}  # with its programs that have made contact
        self._began, self._cpu_seconds = loop.now(), 0.0
        self._searching = self._ended = False
        self._opens: Inotify | None = None
        self._lock = _thread.allocate_lock()

    def prepare(self) -> None:
        """Start to watch the files that MPI_Init reads. Call it before a rank starts. Blocks."""
        with self._lock, suppress(OSError):  # the account may be at its limit for inotify
            if not (self._opens or self._ended):
                self._opens = Inotify(_CPUS)
                for path in _READ_BY_MPI_INIT:
                    self._opens.watch(path, OPEN)

    def end(self) -> None:
        self._stop_watching()
        self._ended = True

    def _stop_watching(self) -> None:
        if self._opens and not self._ended:
            self._loop.watch(self._opens.descriptor, None)

    def close(self) -> None:
        """Call it after `end`. Blocks."""
        with self._lock:
            if opens := self._opens:
                self._opens = None
                opens.close()

    def add(self, rank: Rank) -> None:
        self._ranks[rank] = set()
        if not self._searching:
            self._searching = True
            self._loop.tasks.start(self._search())

    def _contacts(self) -> dict[Rank, bool]:
        return {
            rank: rank.proxy.in_contact for rank in self._ranks if rank.running and not self._ended
        }

    def _search(self) -> Task[None]:
        loop, contacts, since = self._loop, dict[Rank, bool](), 0.0
        while now := self._contacts():
            if now != contacts:
                since = loop.now()
            new = [rank for rank in now if now[rank] and not contacts.get(rank)]
            yield from loop.in_thread(partial(self._look, contacts := now, new))
            pause = min(max(_SHARE * (loop.now() - since), _SHORTEST_PAUSE), _LONGEST_PAUSE)
            allowed = (_FIRST_SECONDS + _SHARE_OF_A_CPU * (loop.now() - self._began)) * len(now)
            if all(now.values()):
                yield from self._pause(NEVER, now, None)
            else:
                yield from self._pause(
                    pause, now, self._opens if self._cpu_seconds < allowed else None
                )
        self._searching = False

    def _pause(self, seconds: float, contacts: object, opens: Inotify | None) -> Task[None]:
        """Returns early if the contacts change, or if `opens` has an event."""
        woken: list[bool] = []
        if opens and not self._ended:
            self._loop.watch(opens.descriptor, partial(woken.append, True))
        try:
            yield from self._loop.tasks.until(
                lambda: woken or self._contacts() != contacts, seconds
            )
        finally:
            self._stop_watching()

    def _look(self, contacts: dict[Rank, bool], new: list[Rank]) -> None:
        """Examine the ranks that are out of contact. `new` have just made contact. Blocks."""
        began = time.thread_time()
        with self._lock:
            list(self._opens.events() if self._opens else ())
        for rank in new:
            known = {one for one in _processes_below(rank.pid, ()) if self._programs.has_mpi(*one)}
            # A program that changes its own title seems to have lost its variables.
            rank.cut_off = {one: name for one, name in rank.cut_off.items() if one not in known}
            self._ranks[rank] = known
        for rank in (rank for rank in contacts if not contacts[rank]):
            for process in _processes_below(rank.pid, self._ranks[rank]):
                self._examine(rank, process)
        self._cpu_seconds += time.thread_time() - began

    def _examine(self, rank: Rank, process: Process) -> None:
        pid, executable = process
        words = os.fsdecode(procfs.read(f"{pid}/cmdline")).split("\0")
        if not words[0] or asks_a_question(words[:-1]):
            return
        is_cut_off = rank.proxy.LEADS_TO_US not in procfs.environment(pid)
        # A process that has ended meanwhile, or started another program, shows no variables either.
        if self._programs.starts_mpi(*process, is_cut_off) and executable_of(pid) == executable:
            rank.mpi_program = rank.mpi_program or shown(words[0])
            if is_cut_off:
                rank.cut_off = {**rank.cut_off, process: shown(words[0])}


def _processes_below(top: int, but: Collection[Process]) -> Iterator[Process]:
    """Yield `top` and its descendants, except for those in `but` and any helpers below them."""
    waiting = [top]
    while waiting:
        pid = waiting.pop()
        if (process := (pid, executable_of(pid))) not in but:
            waiting += procfs.children(pid)
            if process[1]:  # empty if the process has ended, or we may not look at it
                yield process
