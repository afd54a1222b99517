"""Work out exactly what to execute for each rank. Most of this reads files, and so blocks."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from condor_mpi.lean import re
from condor_mpi.model.errors import CANNOT_RUN, CondorMpiError
from condor_mpi.model.hints import Callable
from condor_mpi.model.launch.installation import OPEN_MPI
from condor_mpi.model.launch.limits import Limits
from condor_mpi.model.values import shown
from condor_mpi.mpi import containers, detect, mpi_io, spawn
from condor_mpi.mpi.adapter import Adapter, Place
from condor_mpi.node.debug import core_files
from condor_mpi.node.net import interfaces
from condor_mpi.node.prepare import python_hook
from condor_mpi.node.prepare.preparation import Preparation
from condor_mpi.node.prepare.rank_environment import rank_environment
from condor_mpi.process import cores
from condor_mpi.process.children import Command
from condor_mpi.process.program import find_program
from condor_mpi.protocol.messages import DRIVER, Program, Start


class RankCommands:
    def __init__(self, node: Preparation, attempt: int) -> None:
        self.node, self._attempt = node, attempt
        self.script_environment: Mapping[str, str] = {}  # what a --script program started with

    def adapter(self, start: Start, relay: Callable[[str, int], int]) -> Adapter:
        node = self.node
        names = {a.interface for a in (interfaces.addresses() if node.options.interface else ())}
        place = Place(
            node.site.node,
            len(start.ranks) * start.size,
            node.network.address,
            node.network.interface,
            interfaces.has_fabric(),
            node.options.port_range,
            node.scratch.shared_memory(),
            relay,
            {**node.environment, **node.options.variables},
            sorted(name for name in names if name != node.network.interface),
            start.beside_other_account,
            start.hosts_are_shared,
        )
        return detect.adapter_for(detect.locate(node.mpirun, start.family, start.version), place)

    def binding(self, start: Start) -> Sequence[Sequence[int]]:
        """Return the CPUs to bind each of this node's ranks to. No CPUs means no binding.

        With `--bind auto`, ranks are bound only if the slot is the whole host. Otherwise another
        job may be running there, and we cannot know on which cores.
        """
        bind, alone = self.node.options.bind, self.node.site.whole_host and not start.origin
        if start.ranks and start.threads and (bind == "core" or (bind == "auto" and alone)):
            return cores.share_out(cores.physical_cores(), len(start.ranks), start.threads)
        return [()] * len(start.ranks)

    def environment(
        self,
        start: Start,
        rank: int,
        adapter: Adapter | None,
        from_launcher: Mapping[str, str],
        from_proxy: Mapping[str, str],
    ) -> dict[str, str]:
        """Return the variables that `command` starts from. Only for a driver does this block."""
        given = _program(start, rank, self.node.site.workdir).environment
        return rank_environment(
            self.node, self._attempt, start, rank, adapter, from_launcher, {**given, **from_proxy}
        )

    def command(
        self, start: Start, rank: int, adapter: Adapter | None, given: Mapping[str, str], inbox: str
    ) -> Command:
        node, program = self.node, _program(start, rank, self.node.site.workdir)
        argv, environment, cwd = program.argv, dict(given), program.cwd
        if adapter and adapter.needs_home and "HOME" not in environment:
            environment["HOME"] = node.scratch.subfolder("home")
        if rank == DRIVER:
            self.script_environment = environment
        contained = bool(containers.COMMANDS.intersection(map(os.path.basename, argv)))
        if adapter and contained:
            environment = {**containers.RANK_DEFAULTS, **environment}
        if start.route_mpi_io:
            environment = mpi_io.with_settings(
                environment, cwd, node.scratch.hints_folders()[contained]
            )
        if cwd != node.site.workdir:
            environment["PWD"] = cwd
            try:
                os.makedirs(cwd, exist_ok=True)
            except OSError as error:
                why = f"its directory {shown(cwd)} cannot be made ({error.strerror})"
                raise CondorMpiError(why, CANNOT_RUN) from error
        for folder in program.folders:
            with suppress(OSError):  # then the program says what it lacks
                os.makedirs(folder)
        path = find_program(
            argv[0], cwd, environment.get("PATH", os.defpath), node.site.transferred
        )
        if adapter:
            python_hook.add_hook(node.scratch, [path, *argv[1:]], cwd, environment, inbox)
            if rank >= start.size:
                environment["CONDOR_MPI_DIRECTORIES"] = f"{start.spawner_dir}\n{node.site.workdir}"
        # A program finds its own files through argv[0], which must lead to it from here.
        found_by_name = "/" not in argv[0] and not path.startswith(f"{cwd}/")
        argv, limits = (
            argv if found_by_name else [path, *argv[1:]],
            self._core_limit.then(node.limits).then(program.limits),
        )
        stdin = os.path.join(node.site.workdir, program.stdin) if program.stdin and not rank else ""
        if program.stdin_bytes and not rank:
            with open(stdin := f"{node.scratch.subfolder('stdin')}/{start.launch}", "wb") as file:
                file.write(program.stdin_bytes)
        return Command(path, argv, environment, cwd, (), limits, stdin)

    def environment_without_launcher(self, start: Start | None) -> dict[str, str]:
        """Return the environment of this node's first rank, without the launcher's variables.

        With those, an MPI program would join the ranks' MPI_COMM_WORLD.
        """
        start = start or Start(0, [0], 0, [Program((), 1, {})], "", "", "", 0)
        given = _program(start, start.ranks[0], self.node.site.workdir).environment
        found = rank_environment(self.node, self._attempt, start, start.ranks[0], None, {}, given)
        if self.node.mpirun and start.ranks[0] != DRIVER:
            found.update(given)
            found.update(detect.paths_for(self.node.mpirun, found))
        return found

    @cached_property
    def _core_limit(self) -> Limits:
        return core_files.limit(self.node)

    def spawned(self, start: Start, rank: int, words: Sequence[str], cwd: str) -> Start:
        """Describe a process of MPI_Comm_spawn as a launch with one rank.

        `words` and `cwd` are those of the shim that the MPI has started in its place.
        """
        workdir, like = self.node.site.workdir, start.programs[0]
        argv = [spawn.without_alias(word, workdir) for word in words]
        if start.family != OPEN_MPI:
            *arguments, program, folder = argv
            argv, cwd = [program, *arguments], os.path.join(like.cwd, folder)
        size = start.size
        own = like._replace(argv=argv, ranks=size, cwd=cwd, stdin="")
        return start._replace(ranks=[rank], programs=[own])

    def mpi_program(self, command: Command) -> str:
        from condor_mpi.node.prepare.reading import Reader

        search_path = command.environment.get("PATH", os.defpath)
        return (
            Reader(command.cwd, search_path)
            .mpi_program(command.argv)
            .replace(f"{command.cwd}/", "")
        )


def program_of(start: Start, rank: int) -> Program:
    for program in start.programs:
        if (rank := rank - program.ranks) < 0:
            break
    return program


def starts_a_program(start: Start, rank: int) -> bool:
    """Whether `rank` is the launch's first, or the first after a colon in `./a : ./b`."""
    return rank == 0 or program_of(start, rank) is not program_of(start, rank - 1)


def _program(start: Start, rank: int, workdir: str) -> Program:
    """Return the rank's program, with its paths adapted to this node.

    A driver names paths in node 0's working directory. Each node puts its own in that place.
    """

    def local(text: str) -> str:
        if not start.origin or start.origin not in text:
            return text
        return re.sub(rf"{re.escape(start.origin)}(?![\w.-])", lambda _: workdir, text)

    program = program_of(start, rank)
    environment = {name: local(value) for name, value in program.environment.items()}
    cwd = os.path.normpath(os.path.join(workdir, local(program.cwd)))
    argv, folders = (list(map(local, words)) for words in (program.argv, program.folders))
    return program._replace(argv=argv, environment=environment, cwd=cwd, folders=folders)
