"""Start this node's ranks of one launch, as our own children, and report how each ends.

A *launch* is one start of a set of ranks. With an MPI, a rank is started once the MPI's daemon has
started a placeholder for it, its *shim* (see `launch.launcher`).
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial

from condor_mpi.lean import signal
from condor_mpi.model.errors import CANNOT_RUN, OUR_FAILURE, CondorMpiError, Problem
from condor_mpi.model.hints import TYPE_CHECKING, Callable
from condor_mpi.model.outcome import RankEnd
from condor_mpi.model.values import format_duration, shown
from condor_mpi.mpi.adapter import Adapter
from condor_mpi.node.loop import Loop
from condor_mpi.node.prepare.lookups import Lookups
from condor_mpi.node.prepare.rank_commands import RankCommands, program_of
from condor_mpi.node.ranks.launch.launcher import Launcher
from condor_mpi.node.ranks.launch.pmi_proxy import PmiProxy
from condor_mpi.node.ranks.launch.pmix_proxy import PmixProxy
from condor_mpi.node.ranks.launch.proxy import Proxy
from condor_mpi.node.ranks.rank import Rank
from condor_mpi.node.ranks.reaper import Reaper
from condor_mpi.node.ranks.streams import Streams
from condor_mpi.node.scratch import remove_folder
from condor_mpi.process import children, memory
from condor_mpi.protocol import messages
from condor_mpi.protocol.messages import DRIVER, STDERR, STDOUT, Start
from condor_mpi.protocol.tasks import Task, never

if TYPE_CHECKING:
    from condor_mpi.node.net.ipv6_relay import Relay
    from condor_mpi.node.ranks.copies.watch import CopyWatch
    from condor_mpi.node.ranks.singletons import SingletonSearch

_AFTER_ABORT = 0.5
_TO_FINALIZE = 1.0


class Ranks:
    """This node's ranks of one launch.

    `stdin` is rank 0's. While `paused` returns True, a rank is stopped as soon as it has started.
    """

    def __init__(
        self,
        start: Start,
        loop: Loop,
        commands: RankCommands,
        reaper: Reaper,
        send: Callable[[object], None],
        stdin: int,
        paused: Callable[[], bool],
        copies: Callable[[], CopyWatch],
    ) -> None:
        self._start, self._loop, self._commands, self._reaper = start, loop, commands, reaper
        self._send, self._stdin, self._paused = send, stdin, paused
        self._copies: CopyWatch | None = None
        self.has_mpi = bool(start.family)
        self._checks_mpi = self.has_mpi and start.size > 1 and commands.node.options.mpi_check
        self.streams = Streams(loop, start.launch, start.window, send)
        self.all: list[Rank] = []
        self.closed = False  # no more ranks are started
        self.launcher: Launcher | None = None
        self._adapter: Adapter | None = None
        self.admitted: dict[int, int] = {}  # the numbers of spawned processes, by their tickets
        self._initializing = False
        self._relays: list[Relay] = []
        self._singletons: SingletonSearch | None = None
        loop.tasks.start(self._begin(copies))

    def _begin(self, copies: Callable[[], CopyWatch]) -> Task[None]:
        try:
            self.launcher = launcher = yield from self._loop.in_thread(self._set_up)
            if launcher and self._commands.node.site.node == 0:  # all nodes wait for its mpirun
                yield lambda: launcher.has_started or self.closed
            if self._start.watch_copies and not self.closed:
                self._copies = copies()
                yield from self._copies.begin(self._start)
        except (OSError, CondorMpiError) as error:
            self.closed, problem = True, f"could not be started: {error}"
            end = RankEnd(next(iter(self._start.ranks), 0), OUR_FAILURE, problem=problem)
            self._send(messages.RankEnded(self._start.launch, end))
        if self.closed:
            self.end_launcher()
        elif self.launcher:
            self.launcher.listen(
                lambda *found: self._loop.tasks.start(self._run(*found)),
                lambda *found: self._loop.tasks.start(self._watch_exit(*found)),
            )
        else:
            for number in self._start.ranks:
                yield from self._run(number, {}, None)

    def _set_up(self) -> Launcher | None:
        start, node = self._start, self._commands.node
        self._memory_kills = memory.out_of_memory_kills()
        self._cpus = self._commands.binding(start)
        if not start.family:
            self._lookups = Lookups(self._loop, self._commands, None, "", False)
            return None
        self._adapter = self._commands.adapter(start, self._relay)
        folder = node.scratch.subfolder(f"launch-{start.launch}")
        launcher = Launcher(
            self._loop,
            self._reaper,
            self.streams,
            self._adapter,
            folder,
            node.environment,
            start.ranks,
            node.site.nodes + max(len(start.ranks), node.site.cpus),
            node.site.workdir if start.spawner_dir else "",
        )
        given = self._adapter, launcher.inbox, self._checks_mpi
        self._lookups = Lookups(self._loop, self._commands, *given)
        return launcher

    def with_launcher(self, action: Callable[[Launcher], Task[None] | None]) -> None:
        """Call `action` once the launcher is set up, unless the launch has ended by then."""

        def wait() -> Task[None]:
            yield lambda: self.launcher or self.closed
            if self.launcher and not self.closed:
                yield from action(self.launcher) or ()

        self._loop.tasks.start(wait())

    def _relay(self, head: str, port: int) -> int:
        """Open this node's end of an IPv6 relay to the launcher's port. Returns the local port."""
        from condor_mpi.node.net.ipv6_relay import Relay

        if self._commands.node.site.node == 0:
            self._relays.append(Relay(self._loop, (head, port), ("127.0.0.1", port)))
        else:
            self._relays.append(Relay(self._loop, ("127.0.0.1", 0), (head, port)))
        return self._relays[-1].port

    def _admit(self, key: int) -> Task[Rank]:
        """Wait for the head to number a process of MPI_Comm_spawn. With no room, it never does."""
        assert self.launcher
        self._send(messages.Spawning(self._start.launch, key))
        yield lambda: key in self.admitted or self.closed
        number, shim = self.admitted.pop(key, 0), self.launcher.spawned.pop(key)
        return Rank(number, self._commands.spawned(self._start, number, *shim), key)

    def _run(self, key: int, from_launcher: Mapping[str, str], pmi: int | None) -> Task[None]:
        """Start one rank, with its proxy. `key` is its number, or negative if it was spawned."""
        is_spawned = bool(self.launcher) and key < 0
        rank = (yield from self._admit(key)) if is_spawned else Rank(key, self._start, key)
        start, loop, number = rank.start, self._loop, rank.number
        if pmi is not None:
            rank.proxy = PmiProxy(loop, lambda: self._news(rank), pmi)
        elif self._adapter:
            rank.proxy = PmixProxy(loop, lambda: self._news(rank), from_launcher)
        else:
            rank.proxy = Proxy(loop, lambda: None)
        options, several = self._commands.node.options, start.size > 1
        rank.proxy.spawn_in = self._commands.node.site.workdir if start.spawner_dir else ""
        rank.proxy.is_spawned = is_spawned
        if options.mpi_check:
            rank.proxy.guard()
        if options.mpi_check and several:
            rank.proxy.guard_pmix()
        if self._adapter and several and options.script is not False:
            rank.proxy.guard_launchers()
        may_stray = self._checks_mpi and not is_spawned
        try:
            finding = self._lookups.find(start, number, from_launcher, rank.proxy.variables)
            command, is_direct, rank.mpi_program = yield from finding
            search = (yield from self._singleton_search()) if may_stray and not is_direct else None
            if self._copies and start.route_mpi_io:
                self._copies.note_rank(command)
            if self.closed:
                rank.proxy.close()
                return
            cpus = () if is_spawned else self._cpus[number - start.ranks[0]]
            self._spawn(rank, command._replace(cpus=cpus))
            if search:
                search.add(rank)
        except CondorMpiError as error:
            self._not_started(rank, error.exit_code, error.message.rstrip("."), error.next_step)
        except OSError as error:
            self._not_started(rank, OUR_FAILURE, str(error.strerror))
        finally:
            rank.proxy.started()
        self.all.append(rank)
        if len(self.all) == len(start.ranks) and not is_spawned:
            self._send(messages.Launched(start.launch))

    def _spawn(self, rank: Rank, command: children.Command) -> None:
        terminal = bool(self._adapter and self._adapter.wants_terminal) or os.isatty(STDOUT)
        out = self.streams.open(rank.number, STDOUT, terminal)
        err = self.streams.open(rank.number, STDERR)
        rank.sources, rank.tag = (out, err), self._reaper.accounting.tag_for(rank.number)
        rank.cwd = command.cwd
        descriptors = {1: out.writer, 2: err.writer, **rank.proxy.descriptors}
        if rank.number in (0, DRIVER):
            descriptors[0] = self._stdin
        try:
            rank.pid = self._reaper.start(
                command, descriptors, partial(self._reaped, rank), rank.tag
            )
        finally:
            os.close(out.writer)
            os.close(err.writer)
        if self._paused():
            children.send_group(rank.pid, signal.SIGSTOP)

    def _singleton_search(self) -> Task[SingletonSearch]:
        from condor_mpi.node.ranks.singletons import SingletonSearch

        search = self._singletons = self._singletons or SingletonSearch(self._loop)
        yield from self._loop.in_thread(search.prepare)
        return search

    def _reaped(self, rank: Rank, status: int, exec_failure: str) -> None:
        if exec_failure:
            name = shown(program_of(rank.start, rank.number).argv[0])
            self._not_started(rank, CANNOT_RUN, f"{name}: {exec_failure}")
        else:
            self._ended(rank, status)

    def _not_started(self, rank: Rank, exit_code: int, why: str, next_step: str = "") -> None:
        self._ended(rank, exit_code, f"could not be started: {why}", next_step)

    def _news(self, rank: Rank) -> None:
        """Act on what the rank's proxy has learnt, such as a call of MPI_Init or MPI_Abort."""
        if rank.proxy.abort_code is not None and rank.running:
            self._loop.tasks.start(self._finish_abort(rank))
        if not self._initializing:
            self._initializing = True
            self._send(messages.Initializing(self._start.launch))
        first = [rank.number] == self._start.ranks[:1] and rank.running and not self.closed
        if self._copies and self._start.route_mpi_io and first:
            self._copies.hold(rank.pid, only_rank=not self._start.ranks[1:])
        if rank.proxy.connecting:
            self._loop.tasks.start(self._await_connection(rank))

    def _watch_exit(self, number: int, pid: int, code: int) -> Task[None]:
        """Tell the head if a Python process has exited with `code`, but waits in MPI_Finalize.

        The rank's shell may go on after that process, so the head is also told when the wait ends.
        """
        rank = next((rank for rank in self.all if rank.number == number), None)
        told = 0
        while rank:
            yield from self._loop.tasks.until(never, _TO_FINALIZE)
            waits = rank.running and not rank.proxy.finalized and children.tag_of(pid) == rank.tag
            if told != code * waits:
                self._send(messages.Exiting(self._start.launch, number, told := code * waits))
            if not waits:
                return

    def _await_connection(self, rank: Rank) -> Task[None]:
        """Kill a spawned process that does not get through to its parent within --node-timeout."""

        def is_over() -> bool:
            return not (rank.running and rank.proxy.connecting) or self.closed

        patience = self._commands.node.options.node_timeout
        while not (yield from self._loop.tasks.until(is_over, patience)):
            if not self._paused():
                rank.killed, waited = True, format_duration(patience)
                rank.gave_up = f"did not hear from its parent within {waited} (MPI_Comm_spawn)"
                children.kill_group(rank.pid)
                return

    def _finish_abort(self, rank: Rank) -> Task[None]:
        """Kill a rank that lives on after MPI_Abort. MPICH counts on that happening at once."""
        caller = rank.proxy.aborting_pid
        yield from self._loop.tasks.until(lambda: caller or not rank.running, _AFTER_ABORT)
        if rank.running:
            children.kill_group(rank.pid)
            if caller:  # a script around it may have put it into another process group
                children.send(caller, signal.SIGKILL)

    def _ended(self, rank: Rank, status: int, problem: str = "", next_step: str = "") -> None:
        rank.status, proxy = status, rank.proxy
        self._reaper.accounting.rank_ended(rank.tag)
        proxy.drain()
        for source in rank.sources:
            self.streams.drain(source)
        unexplained_kill = status in (-signal.SIGKILL, 128 + signal.SIGKILL) and not rank.killed
        out_of_memory = unexplained_kill and memory.out_of_memory_kills() > self._memory_kills
        end = rank.end(status, out_of_memory, Problem(problem, next_step))
        self._send(messages.RankEnded(self._start.launch, end))
        if self.launcher and rank.key < 0 and proxy.finalized and not end.failed:
            proxy.close()  # the MPI may now spawn another in its place
            self.launcher.dismiss(rank.key)

    def dismiss_ended(self) -> None:
        """Let the launcher see that the ranks which have ended are gone."""
        for rank in self.all:
            if self.launcher and not rank.running:
                rank.proxy.close()
                self.launcher.dismiss(rank.key)

    def end_launcher(self) -> None:
        self.closed = True
        if self.launcher:
            self.launcher.end()
        while self._relays:
            self._relays.pop().close()
        for rank in self.all:
            rank.proxy.close()

    def close_output(self) -> None:
        self.streams.close()
        if self._singletons:
            self._singletons.end()

    def remove_files(self) -> None:
        """Blocks."""
        for rank in self.all:
            rank.proxy.remove_files()
        if self._singletons:
            self._singletons.close()
        if self.launcher:
            remove_folder(self.launcher.folder)
