"""Look for MPI programs among the processes of ranks that are not in contact with their launcher.

A program that never makes contact runs as a *singleton*, a world of one process. Reading the
command finds most MPI programs. This also finds those that it hides, as a container's image does.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress

from condor_mpi.model.values import shown
from condor_mpi.node.loop import Loop
from condor_mpi.node.ranks.rank import Process, Rank
from condor_mpi.process import procfs
from condor_mpi.process.mpi_programs import asks_a_question, calls_mpi_init
from condor_mpi.protocol.tasks import NEVER, Task

# The pause between looks is a share of the time since a rank last started, or made or left contact.
_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 0.01, 1.0
_MPI_LIBRARY = re.compile(rb"/libmpi(ch)?\.so")


class SingletonSearch:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._ranks: dict[Rank, set[Process]] = {}  # with its processes when it made contact
        self._executables: dict[str, bool] = {}  # whether they call MPI_Init
        self._searching = False

    def add(self, rank: Rank) -> None:
        self._ranks[rank] = set()
        if not self._searching:
            self._searching = True
            self._loop.tasks.start(self._search())

    def _contacts(self) -> dict[Rank, bool]:
        return {rank: rank.proxy.in_contact for rank in self._ranks if rank.running}

    def _search(self) -> Task[None]:
        contacts, since = dict[Rank, bool](), 0.0
        while now := self._contacts():
            if now != contacts:
                since = self._loop.now()
            new = [rank for rank in now if now[rank] and not contacts.get(rank)]
            contacts = now
            yield from self._loop.in_thread(lambda: self._look(contacts, new))  # noqa: B023
            pause = min(max(_SHARE * (self._loop.now() - since), _SHORTEST_PAUSE), _LONGEST_PAUSE)
            yield from self._loop.tasks.until(
                lambda: self._contacts() != contacts,  # noqa: B023
                NEVER if all(contacts.values()) else pause,
            )
        self._searching = False

    def _look(self, contacts: dict[Rank, bool], new: list[Rank]) -> None:
        """Blocks."""
        for rank in new:
            # A program that changes its own title seems to have lost its variables.
            self._ranks[rank] = known = set(_processes_of(rank))
            rank.cut_off = {one: name for one, name in rank.cut_off.items() if one not in known}
        for rank in (rank for rank in contacts if not contacts[rank]):
            for process in _processes_of(rank):
                if process not in self._ranks[rank]:
                    self._examine(rank, process)

    def _examine(self, rank: Rank, process: Process) -> None:
        pid, executable = process
        command = procfs.read(f"{pid}/cmdline")
        words = os.fsdecode(command).split("\0")
        if not (executable and words[0]) or asks_a_question(words):
            return
        is_cut_off = rank.proxy.LEADS_TO_US not in procfs.environment(pid)
        if (calls := self._executables.get(executable)) is None:
            calls = calls_mpi_init(f"/proc/{pid}/exe")
        # An interpreter may load an MPI and never start it. So it must also lack our variables.
        is_one = calls or (is_cut_off and _MPI_LIBRARY.search(procfs.read(f"{pid}/maps")))
        if _executable_of(pid) != executable:
            return  # it has ended meanwhile, or started another program
        self._executables[executable] = calls
        if is_one:
            rank.mpi_program = rank.mpi_program or shown(words[0])
            if is_cut_off:
                rank.cut_off = {**rank.cut_off, process: shown(words[0])}


def _processes_of(rank: Rank) -> list[Process]:
    return [(pid, _executable_of(pid)) for pid in (rank.pid, *procfs.descendants(rank.pid))]


def _executable_of(pid: int) -> str:
    """In containers, one path may stand for several files."""
    with suppress(OSError):
        found = os.stat(f"/proc/{pid}/exe")
        return f"{found.st_dev} {found.st_ino} {found.st_mtime_ns}"
    return ""
