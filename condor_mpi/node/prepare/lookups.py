"""Look up each program of a launch once, however many of its ranks this node has.

A lookup reads the program's file and several others, which may be on a slow file system. Its result
holds for all ranks of that program, as they differ only in variables such as their number.
"""

from __future__ import annotations

from collections.abc import Mapping

from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import shown
from condor_mpi.mpi.adapter import Adapter
from condor_mpi.node.loop import Loop
from condor_mpi.node.prepare.rank_commands import RankCommands, program_of, starts_a_program
from condor_mpi.process.children import Command
from condor_mpi.process.mpi_programs import asks_a_question, calls_mpi_init
from condor_mpi.protocol.messages import Start
from condor_mpi.protocol.tasks import Task


class Found(NamedTuple):
    command: Command
    is_direct: bool  # the command is itself an MPI program
    mpi_program: str  # the name of an MPI program that it is expected to run, if one is known


class Lookups:
    """`inbox` is the launcher's. With `check_mpi`, a lookup also looks for MPI programs."""

    def __init__(
        self,
        loop: Loop,
        commands: RankCommands,
        adapter: Adapter | None,
        inbox: str,
        check_mpi: bool,
    ) -> None:
        self._loop, self._commands, self._adapter = loop, commands, adapter
        self._inbox, self._check_mpi = inbox, check_mpi
        # By the program's identity. Each command has only the variables that the lookup has set.
        self._found: dict[int, Found] = {}
        self._is_busy = False

    def find(
        self,
        start: Start,
        rank: int,
        from_launcher: Mapping[str, str],
        from_proxy: Mapping[str, str],
    ) -> Task[Found]:
        def environment() -> dict[str, str]:
            return self._commands.environment(start, rank, self._adapter, from_launcher, from_proxy)

        yield lambda: not self._is_busy
        # The first rank of a program may have a stdin, and its command is read more closely.
        is_like_others = rank < start.size and not starts_a_program(start, rank)
        if is_like_others and (found := self._found.get(id(program_of(start, rank)))):
            variables = {**environment(), **found.command.environment}
            return found._replace(command=found.command._replace(environment=variables))
        self._is_busy = True
        try:
            return (yield from self._loop.in_thread(lambda: self._look(start, rank, environment())))
        finally:
            self._is_busy = False

    def _look(self, start: Start, rank: int, given: Mapping[str, str]) -> Found:
        """Blocks."""
        command = self._commands.command(start, rank, self._adapter, given, self._inbox)
        if rank >= start.size:  # a process of MPI_Comm_spawn
            return Found(command, False, "")
        is_direct = self._check_mpi and calls_mpi_init(command.path, only_start=True)
        name = ""
        if is_direct and not asks_a_question(command.argv):
            name = shown(command.argv[0].removeprefix(f"{command.cwd}/"))
        added = dict(command.environment.items() - given.items())
        for_others = command._replace(environment=added, stdin="")
        self._found[id(program_of(start, rank))] = Found(for_others, is_direct, name)
        if self._check_mpi and not name and starts_a_program(start, rank):
            name = self._commands.mpi_program(command)
        return Found(command, is_direct, name)
