"""Answer the head's requests to look inside this node."""

from __future__ import annotations

from functools import partial

from condor_mpi.model.debug.stacks import Stack
from condor_mpi.model.hints import Any, Callable
from condor_mpi.node.debug import core_files, tracing, user_command
from condor_mpi.node.debug.debuggers import Debuggers
from condor_mpi.node.loop import Loop
from condor_mpi.node.ranks.processes import NodeProcesses
from condor_mpi.node.ranks.rank import Rank
from condor_mpi.node.ranks.reaper import Reaper
from condor_mpi.process import procfs
from condor_mpi.protocol import requests
from condor_mpi.protocol.messages import DRIVER
from condor_mpi.protocol.tasks import Task

_AT_ONCE = 8


class DebugRequests:
    def __init__(
        self, loop: Loop, processes: NodeProcesses, reaper: Reaper, send: Callable[[object], None]
    ) -> None:
        self._loop, self._processes, self._reaper, self._send = loop, processes, reaper, send
        self._node = processes.commands.node

    def perform(self, request: Any) -> Task[object]:
        if isinstance(request, requests.StartCommand):
            return self._start(request)
        if isinstance(request, requests.TakeStacks):
            return self._take_stacks()
        ranks = self._processes.ranks(request.launch)
        return self._loop.in_thread(lambda: core_files.examine(self._node, ranks, request.rank))

    def _start(self, asked: requests.StartCommand) -> Task[None]:
        ranks, running = self._processes.ranks(), self._processes.user_commands
        start = min(ranks, key=lambda rank: rank.number == DRIVER).start if ranks else None
        work = partial(user_command.work_out, self._processes.commands, start, asked)
        command = yield from self._loop.in_thread(work)
        yield from self._programs(ranks)
        running[asked.session] = user_command.UserCommand(
            asked, command, self._loop, self._reaper, self._send
        )

    def _programs(self, ranks: list[Rank]) -> Task[dict[Rank, int]]:
        """Return the pid of each running rank's main program, and let debuggers attach to it."""

        def find() -> dict[Rank, int]:
            from condor_mpi.process import tree

            members = tree.descendants()
            found = ((r, tree.main_program(r.pid, members)) for r in ranks if r.running)
            return {rank: member.pid for rank, member in found if member}

        programs = yield from self._loop.in_thread(find)
        started_by_scripts = [pid for rank, pid in programs.items() if pid != rank.pid]
        if started_by_scripts and (yield from self._loop.in_thread(tracing.is_for_ancestors_only)):
            with self._reaper.paused():
                yield from self._loop.in_thread(lambda: tracing.allow(started_by_scripts))
        return programs

    def _take_stacks(self) -> Task[list[Stack]]:
        ranks = self._processes.ranks()
        programs = yield from self._programs(ranks)
        debuggers = yield from self._loop.in_thread(lambda: Debuggers(self._node))
        stacks = [Stack([r.number], problem="ended") for r in ranks if r not in programs]
        if len(self._processes.launches) > 1:  # below the script there is only our own mpirun
            scripts = [rank for rank in programs if rank.number == DRIVER]
            stacks += (Stack([DRIVER], problem="has called mpirun") for _ in scripts)
            programs = {rank: pid for rank, pid in programs.items() if rank not in scripts}
        owed = list(programs.items())

        def take(rank: Rank, pid: int) -> tuple[list[str], str]:
            """Take the stack of `pid`, or of the rank's script if `pid` has just ended."""
            frames, problem = debuggers.of_process(pid)
            is_ending = not procfs.read(f"{pid}/cmdline")
            return debuggers.of_process(rank.pid) if is_ending else (frames, problem)

        def take_some() -> Task[None]:
            while owed:
                rank, pid = owed.pop()
                frames, problem = yield from self._loop.in_thread(partial(take, rank, pid))
                stacks.append(Stack([rank.number], frames, problem))

        for _ in range(_AT_ONCE):
            self._loop.tasks.start(take_some())
        try:
            yield lambda: len(stacks) == len(ranks)
        finally:
            owed.clear()
        return stacks
