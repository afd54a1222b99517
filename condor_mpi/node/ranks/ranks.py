"""Start this node's ranks of one launch, as our own children, and report how each ends.

A *launch* is one start of a set of ranks. With an MPI, a rank is started once the MPI's daemon has
started a placeholder for it, its *shim* (see `launch.launcher`).
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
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
from condor_mpi.node.ranks.starting import Wanted, start_all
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
        self._prepared: list[Rank] = []
        self.closed = False  # no more ranks are started
        self.is_starting = False  # a rank may be running that is not yet in `all`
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
        """Prepare one rank. `key` is its number, or negative if it was spawned.

        The ranks of the launch start together, once the last one is prepared.
        """
        is_spawned = bool(self.launcher) and key < 0
        rank = (yield from self._admit(key)) if is_spawned else Rank(key, self._start, key)
        rank.proxy = self._proxy(rank, from_launcher, pmi, is_spawned)
        try:
            yield from self._prepare(rank, from_launcher)
        except (CondorMpiError, OSError) as error:
            self._not_started(rank, error)
        if self.closed:
            rank.proxy.close()
        elif is_spawned:
            yield from self._start_ranks([rank])
        else:
            self._prepared.append(rank)
            if len(self._prepared) == len(self._start.ranks):
                yield from self._start_ranks(sorted(self._prepared, key=lambda one: one.number))

    def _proxy(
        self, rank: Rank, from_launcher: Mapping[str, str], pmi: int | None, is_spawned: bool
    ) -> Proxy:
        proxy: Proxy
        if pmi is not None:
            proxy = PmiProxy(self._loop, lambda: self._news(rank), pmi)
        elif self._adapter:
            proxy = PmixProxy(self._loop, lambda: self._news(rank), from_launcher)
        else:
            proxy = Proxy(self._loop, lambda: None)
        options, several = self._commands.node.options, rank.start.size > 1
        proxy.spawn_in = self._commands.node.site.workdir if rank.start.spawner_dir else ""
        proxy.is_spawned = is_spawned
        if options.mpi_check:
            proxy.guard()
        if options.mpi_check and several:
            proxy.guard_pmix()
        if self._adapter and several and options.script is not False:
            proxy.guard_launchers()
        return proxy

    def _prepare(self, rank: Rank, from_launcher: Mapping[str, str]) -> Task[None]:
        start, is_spawned = rank.start, rank.proxy.is_spawned
        finding = self._lookups.find(start, rank.number, from_launcher, rank.proxy.variables)
        command, is_direct, rank.mpi_program = yield from finding
        rank.may_run_alone = self._checks_mpi and not is_spawned and not is_direct
        if rank.may_run_alone:
            yield from self._prepare_singleton_search()
        if self._copies and start.route_mpi_io:
            self._copies.note_rank(command)
        cpus = () if is_spawned else self._cpus[rank.number - start.ranks[0]]
        rank.command = command._replace(cpus=cpus)

    def _start_ranks(self, ranks: Sequence[Rank]) -> Task[None]:
        starts, writers = [], list[int]()
        for rank in ranks:
            try:
                if rank.status is None:
                    child = self._child(rank, writers)
                    calls = self._started, self._not_started, self._reaped
                    starts.append(Wanted(child, *(partial(call, rank) for call in calls)))
            except (CondorMpiError, OSError) as error:
                self._not_started(rank, error)
        self.is_starting = True
        yield from start_all(starts, self._loop, self._reaper, lambda: self.closed)
        self.is_starting = False
        children.close_all(writers)
        for rank in ranks:
            rank.proxy.started()

    def _child(self, rank: Rank, writers: list[int]) -> children.Child:
        """Open the rank's streams, and add the ends that are for it to `writers`."""
        terminal = bool(self._adapter and self._adapter.wants_terminal) or os.isatty(STDOUT)
        writers.append((out := self.streams.open(rank.number, STDOUT, terminal)).writer)
        writers.append((err := self.streams.open(rank.number, STDERR)).writer)
        rank.sources, rank.tag = (out, err), self._reaper.accounting.tag_for(rank.number)
        descriptors = {1: out.writer, 2: err.writer, **rank.proxy.descriptors}
        if rank.number in (0, DRIVER):
            descriptors[0] = self._stdin
        return children.Child(rank.command, descriptors, rank.tag)

    def _started(self, rank: Rank, pid: int) -> None:
        rank.pid = pid
        self._add(rank)
        if self._paused():
            children.send_group(pid, signal.SIGSTOP)
        if self._singletons and rank.may_run_alone:
            self._singletons.add(rank)
        if rank.proxy.initialized or rank.proxy.abort_code is not None:  # before we knew its pid
            self._news(rank)

    def _add(self, rank: Rank) -> None:
        self.all.append(rank)
        if len(self.all) == len(self._start.ranks) and not rank.proxy.is_spawned:
            self._send(messages.Launched(self._start.launch))

    def _prepare_singleton_search(self) -> Task[None]:
        from condor_mpi.node.ranks.singletons import SingletonSearch

        search = self._singletons = self._singletons or SingletonSearch(self._loop)
        yield from self._loop.in_thread(search.prepare)

    def _reaped(self, rank: Rank, status: int, exec_failure: str) -> None:
        if exec_failure:
            name = shown(program_of(rank.start, rank.number).argv[0])
            self._ended(rank, CANNOT_RUN, f"could not be started: {name}: {exec_failure}")
        else:
            self._ended(rank, status)

    def _not_started(self, rank: Rank, error: CondorMpiError | OSError) -> None:
        if isinstance(error, OSError):
            error = CondorMpiError(str(error.strerror))
        why = f"could not be started: {error.message.rstrip('.')}"
        self._ended(rank, error.exit_code, why, error.next_step)
        self._add(rank)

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
        for rank in (*self.all, *self._prepared):
            rank.proxy.close()

    def close_output(self) -> None:
        self.streams.close()
        if self._singletons:
            self._singletons.end()

    def remove_files(self) -> None:
        """Blocks."""
        for rank in {*self.all, *self._prepared}:
            rank.proxy.remove_files()
        if self._singletons:
            self._singletons.close()
        if self.launcher:
            remove_folder(self.launcher.folder)
