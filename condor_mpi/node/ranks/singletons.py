"""Look for MPI programs among the processes of ranks that are not in contact with their launcher.

A program that never makes contact runs as a *singleton*, a world of one process. Reading the
command finds most MPI programs. This also finds those that it hides, as a container's image does.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator
from functools import partial

from condor_mpi.model.values import shown
from condor_mpi.node.loop import Loop
from condor_mpi.node.ranks.rank import Process, Rank
from condor_mpi.process import linux, procfs
from condor_mpi.process.mpi_processes import MpiProcesses, executable_of
from condor_mpi.process.mpi_programs import asks_a_question
from condor_mpi.protocol.tasks import NEVER, Task

# The pause between looks is a share of the time since a new program was last likely to start. That
# is when a rank starts, when it leaves contact, and when one of its processes ends.
_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 0.01, 1.0
# The ends of processes count only while the looks stay within this CPU time for each rank.
_FIRST_SECONDS, _SHARE_OF_A_CPU = 0.5, 0.002
_MOST_AWAITED = 128


class SingletonSearch:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._programs = loop, MpiProcesses()
        self._ranks: dict[Rank, set[Process]] = {}  # with its programs that have made contact
        self._began, self._cpu_seconds = loop.now(), 0.0
        self._searching = False

    def add(self, rank: Rank) -> None:
        self._ranks[rank] = set()
        if not self._searching:
            self._searching = True
            self._loop.tasks.start(self._search())

    def _contacts(self) -> dict[Rank, bool]:
        return {rank: rank.proxy.in_contact for rank in self._ranks if rank.running}

    def _search(self) -> Task[None]:
        loop, contacts, since, one_ended = self._loop, dict[Rank, bool](), 0.0, False
        while now := self._contacts():
            if one_ended or now != contacts:
                since = loop.now()
            new = [rank for rank in now if now[rank] and not contacts.get(rank)]
            pids = yield from loop.in_thread(partial(self._look, contacts := now, new))
            pause = min(max(_SHARE * (loop.now() - since), _SHORTEST_PAUSE), _LONGEST_PAUSE)
            allowed = _FIRST_SECONDS + _SHARE_OF_A_CPU * (loop.now() - self._began)
            may_hurry = pause > _SHORTEST_PAUSE and self._cpu_seconds < allowed * len(self._ranks)
            one_ended = yield from self._pause(
                NEVER if all(now.values()) else pause, now, pids[:_MOST_AWAITED] * may_hurry
            )
        self._searching = False

    def _pause(self, seconds: float, contacts: object, pids: Collection[int]) -> Task[bool]:
        """Returns early if the contacts change, and with True if one of these processes ends."""
        descriptors, ended = [], list[int]()
        for pid in pids:
            try:
                descriptors.append(linux.process_descriptor(pid))
                self._loop.watch(descriptors[-1], partial(ended.append, pid))
            except OSError as error:  # an old kernel has no such descriptors
                ended += [pid] * isinstance(error, ProcessLookupError)
        try:
            yield from self._loop.tasks.until(
                lambda: ended or self._contacts() != contacts, seconds
            )
        finally:
            for descriptor in descriptors:
                self._loop.watch(descriptor, None)
                os.close(descriptor)
        return bool(ended)

    def _look(self, contacts: dict[Rank, bool], new: list[Rank]) -> list[int]:
        """Blocks. Returns the processes of the ranks that are not in contact."""
        began, pids = time.thread_time(), []
        for rank in new:
            known = {one for one in _processes_below(rank.pid, ()) if self._programs.has_mpi(*one)}
            # A program that changes its own title seems to have lost its variables.
            rank.cut_off = {one: name for one, name in rank.cut_off.items() if one not in known}
            self._ranks[rank] = known
        for rank in (rank for rank in contacts if not contacts[rank]):
            for process in _processes_below(rank.pid, self._ranks[rank]):
                pids.append(process[0])
                self._examine(rank, process)
            pids += (
                pid for pid, executable in self._ranks[rank] if executable_of(pid) == executable
            )
        self._cpu_seconds += time.thread_time() - began
        return pids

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
    """From `top` down. What is below those left out is left out too, as they may have helpers."""
    waiting = [top]
    while waiting:
        pid = waiting.pop()
        if (process := (pid, executable_of(pid))) not in but:
            waiting += procfs.children(pid)
            if process[1]:  # else it has ended, or is closed to us
                yield process
