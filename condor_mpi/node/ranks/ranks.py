"""Start this node's ranks of one launch, as our own children, and report how each ends."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Callable

from condor_mpi.model.errors import CANNOT_RUN, OUR_FAILURE, CondorMpiError
from condor_mpi.model.outcome import RankEnd
from condor_mpi.model.values import shown
from condor_mpi.mpi import containers, detect
from condor_mpi.mpi.adapter import Adapter, Place
from condor_mpi.node.context import Context
from condor_mpi.node.net import interfaces
from condor_mpi.node.prepare import python_hook
from condor_mpi.node.prepare.rank_environment import rank_environment
from condor_mpi.node.ranks.launcher import Launcher
from condor_mpi.node.ranks.pmi_proxy import PmiProxy, PmixProxy, Proxy
from condor_mpi.node.ranks.streams import Source, Streams
from condor_mpi.node.ranks.usage import Accounting
from condor_mpi.process import children, cores, memory
from condor_mpi.process.program import explain_exec_failure, find_program
from condor_mpi.protocol import messages
from condor_mpi.protocol.messages import DRIVER, STDERR, STDOUT, Program, Start
from condor_mpi.protocol.tasks import Task

if TYPE_CHECKING:
    from condor_mpi.node.net.ipv6_relay import Relay

_AFTER_ABORT = 0.5


class Rank:
    def __init__(self, number: int, tag: int) -> None:
        self.number, self.tag = number, tag
        self.pid = 0
        self.status: int | None = None
        self.proxy: Proxy
        self.sources: Sequence[Source] = ()
        self.told_to_stop = 0  # with this signal
        self.killed = False

    @property
    def running(self) -> bool:
        return bool(self.pid) and self.status is None


class Ranks:
    def __init__(
        self, context: Context, start: Start, accounting: Accounting, send: Callable[[object], None]
    ) -> None:
        self._context, self._start, self._accounting, self._send = context, start, accounting, send
        self.streams = Streams(context.loop, start.launch, start.window, send)
        self.all: list[Rank] = []
        self.closed = False  # no more ranks are started
        self.launcher: Launcher | None = None
        self._adapter: Adapter | None = None
        self._initializing = False
        self._relays: list[Relay] = []
        self._memory_kills = memory.out_of_memory_kills()
        self._cpus = self._binding()
        if start.family:
            mpi = detect.locate(context.mpirun, start.family, start.version)
            place = Place(
                context.site.node,
                len(start.ranks) * sum(program.ranks for program in start.programs),
                context.network.address,
                context.network.interface,
                interfaces.has_fabric(),
                context.options.port_range,
                context.shared_memory(),
                self._relay,
            )
            self._adapter = detect.adapter_for(mpi, place)
            self.launcher = Launcher(
                context, start.launch, self._adapter, start.ranks, self.streams, self._run
            )
        else:
            for number in start.ranks:
                self._run(number, {}, None)

    def _relay(self, head: str, port: int) -> int:
        from condor_mpi.node.net.ipv6_relay import Relay

        if self._context.site.node == 0:
            self._relays.append(Relay(self._context.loop, (head, port), ("127.0.0.1", port)))
        else:
            self._relays.append(Relay(self._context.loop, ("127.0.0.1", 0), (head, port)))
        return self._relays[-1].port

    def _binding(self) -> Sequence[Sequence[int]]:
        """Another job may have the rest of a shared host, and we cannot know on which cores."""
        start, bind = self._start, self._context.options.bind
        alone = self._context.site.whole_host and not start.origin
        if start.threads and (bind == "core" or (bind == "auto" and alone)):
            return cores.share_out(cores.physical_cores(), len(start.ranks), start.threads)
        return [()] * len(start.ranks)

    def _program(self, number: int) -> Program:
        """In a launch that a script started, node 0's directory stands for each node's own."""
        for program in self._start.programs:
            if (number := number - program.ranks) < 0:
                break
        origin, workdir = self._start.origin, self._context.site.workdir

        def local(text: str) -> str:
            whole_name = rf"{re.escape(origin)}(?![\w.-])"
            return re.sub(whole_name, lambda _: workdir, text) if origin else text

        environment = {name: local(value) for name, value in program.environment.items()}
        cwd = os.path.normpath(os.path.join(workdir, local(program.cwd)))
        return Program([local(word) for word in program.argv], program.ranks, environment, cwd)

    def _run(self, number: int, from_launcher: Mapping[str, str], pmi: int | None) -> None:
        if self.closed:
            return
        context, start, loop = self._context, self._start, self._context.loop
        self.all.append(rank := Rank(number, self._accounting.tag_for(number)))
        if pmi is not None:
            rank.proxy = PmiProxy(loop, lambda: self._news(rank), pmi)
        elif self._adapter:
            rank.proxy = PmixProxy(loop, lambda: self._news(rank), from_launcher)
        else:
            rank.proxy = Proxy(loop, lambda: None)
        if context.options.mpi_check:
            rank.proxy.guard()
        program = self._program(number)
        given = {**program.environment, **rank.proxy.variables}
        terminal = bool(self._adapter and self._adapter.wants_terminal) or os.isatty(STDOUT)
        out, err = self.streams.open(number, STDOUT, terminal), self.streams.open(number, STDERR)
        rank.sources = out, err
        descriptors = {1: out.writer, 2: err.writer, **rank.proxy.descriptors}
        if number in (0, DRIVER):
            descriptors[0] = context.stdin_for(start.launch)
        try:
            environment = rank_environment(
                context, start, number, self._adapter, from_launcher, given
            )
            rank.pid = self._spawn(rank, program, environment, descriptors)
            context.on_end[rank.pid] = lambda reaped: self._ended(rank, reaped.status)
            if context.paused:
                children.send(-rank.pid, signal.SIGSTOP)
        except CondorMpiError as error:
            self._ended(rank, error.exit_code, f"could not be started: {error}".rstrip("."))
        except OSError as error:
            self._ended(rank, OUR_FAILURE, f"could not be started: {error.strerror}")
        rank.proxy.started()
        os.close(out.writer)
        os.close(err.writer)
        if len(self.all) == len(start.ranks):
            self._send(messages.Launched(start.launch))

    def _spawn(
        self, rank: Rank, program: Program, environment: dict[str, str], descriptors: dict[int, int]
    ) -> int:
        site = self._context.site
        if self._adapter and containers.COMMANDS.intersection(map(os.path.basename, program.argv)):
            environment = {**containers.RANK_DEFAULTS, **environment}
        if program.cwd != site.workdir:
            environment["PWD"] = program.cwd
            try:
                os.makedirs(program.cwd, exist_ok=True)
            except OSError as error:
                why = f"its directory {shown(program.cwd)} cannot be made ({error.strerror})"
                raise CondorMpiError(why, CANNOT_RUN) from error
        search = environment.get("PATH", os.defpath)
        path = find_program(program.argv[0], program.cwd, search, site.transferred)
        if self._adapter:
            python_hook.add_hook(self._context, [path, *program.argv[1:]], program.cwd, environment)
        # A program finds its own files through argv[0], which must lead to it from here.
        found_by_name = "/" not in program.argv[0] and not path.startswith(f"{program.cwd}/")
        argv = program.argv if found_by_name else [path, *program.argv[1:]]
        cpus = self._cpus[rank.number - self._start.ranks[0]]
        try:
            return children.spawn(path, argv, environment, program.cwd, descriptors, rank.tag, cpus)
        except OSError as error:
            why = explain_exec_failure(path, error)
            raise CondorMpiError(f"{shown(program.argv[0])}: {why}", CANNOT_RUN) from error

    def _news(self, rank: Rank) -> None:
        if not self._initializing:
            self._initializing = True
            self._send(messages.Initializing(self._start.launch))
        if rank.proxy.abort_code is not None and rank.running:
            self._context.loop.tasks.start(self._finish_abort(rank))

    def _finish_abort(self, rank: Rank) -> Task[None]:
        """Some MPIs leave it to the launcher to end the rank that called MPI_Abort."""
        if not (yield from self._context.loop.tasks.until(lambda: not rank.running, _AFTER_ABORT)):
            children.kill_group(rank.pid)

    def _ended(self, rank: Rank, status: int, problem: str = "") -> None:
        rank.status, proxy = status, rank.proxy
        self._accounting.rank_ended(rank.tag)
        proxy.drain()
        for source in rank.sources:
            self.streams.drain(source)
        unexplained_kill = status in (-signal.SIGKILL, 128 + signal.SIGKILL) and not rank.killed
        end = RankEnd(
            rank.number,
            status if proxy.abort_code is None else proxy.abort_code,
            aborted=proxy.abort_code is not None,
            initialized=proxy.initialized,
            finalized=proxy.finalized,
            out_of_memory=unexplained_kill and memory.out_of_memory_kills() > self._memory_kills,
            problem=problem,
        )
        if end.failed and (family := proxy.foreign_family(rank.sources[1].tail)):
            problem = (
                f"runs a program that was built for {family}, but the job's MPI is "
                f"{self._start.family} {self._start.version} (choose one with --mpi-prefix)"
            )
            end = RankEnd(rank.number, OUR_FAILURE, problem=problem)
        if end.failed:
            tail = rank.sources[1].tail.decode(errors="replace")
            end = end._replace(stderr_tail=tail, hint=self._context.hint())
        self._send(messages.RankEnded(self._start.launch, end))

    def dismiss_ended(self) -> None:
        for rank in self.all:
            if self.launcher and not rank.running:
                rank.proxy.close()
                self.launcher.dismiss(rank.number)

    def end_launcher(self) -> None:
        self.closed = True
        if self.launcher:
            self.launcher.end()
        while self._relays:
            self._relays.pop().close()
        for rank in self.all:
            rank.proxy.close()
