"""One launch of a set of ranks: start them, and watch them until they have ended.

The launcher is not asked how the ranks ended. Each node reports its own ranks, and hides their ends
from the launcher, which would otherwise kill ranks that still have work to save. To *dismiss* a
rank is to let the launcher see that it has ended.
"""

from __future__ import annotations

import signal
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from condor_mpi.model.errors import OUR_FAILURE, Problem
from condor_mpi.model.launch.installation import OPEN_MPI, Installation
from condor_mpi.model.launch.layout import Host, LauncherArguments, Layout
from condor_mpi.model.outcome import (
    FAILED,
    FINISHED,
    LOST,
    ROOM_TO_SPAWN,
    Outcome,
    RankEnd,
)
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import format_duration, some
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.head import limits
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.causes import Causes
from condor_mpi.protocol.head.singletons import Singletons
from condor_mpi.protocol.tasks import GaveUp, Task, unless

# Seconds to wait for more reports after a failure. The first rank to fail takes others down, and
# their reports can arrive before its own.
_SETTLE = 0.3
# How long the others may take to end by themselves after a rank that they cannot do without.
_LINGER = 1.5
_TO_DIAGNOSE = _FOR_ROOM = 5
_FOR_A_CORE_FILE = 30
_DUMP_CORE = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)


class Plan(NamedTuple):
    """What one launch runs, and where."""

    layout: Layout
    programs: Sequence[messages.Program]
    mpi: Installation | None
    extra: Sequence[str] = ()  # words for the launcher
    origin: str = ""  # as in messages.Start
    first_rank: int = 0
    room: Sequence[int] = ()  # how many processes each node may run, with those that are spawned
    order: Sequence[int] = ()  # the nodes in the order in which ranks fill them, if not by number


class Launch:
    def __init__(self, attempt: Attempt, number: int, plan: Plan) -> None:
        self._attempt, self._nodes, self._tasks = attempt, attempt.nodes, attempt.tasks
        self.number, self._plan = number, plan
        self.cancelled = False
        self._room = [
            max(pair) for pair in zip(plan.layout.counts, plan.room or plan.layout.counts)
        ]
        self._node_of: dict[int, int] = {}
        self._running: dict[int, int] = {}  # how many ranks still run, by node
        self._unlaunched: set[int] = set()
        self._causes = Causes(self._nodes, plan, self._node_of)
        self.failures = self._causes.failures
        self._undismissed: set[int] = set()
        self._initializing = False
        self._launcher_gone = False
        self._exiting: dict[int, int] = {}  # the codes of ranks that wait in MPI_Finalize
        self._singletons = Singletons()

    def receive(self, node: int, message: object) -> None:
        if isinstance(message, messages.Launched):
            self._unlaunched.discard(node)
        elif isinstance(message, messages.Initializing):
            self._initializing = True
        elif isinstance(message, messages.Spawning):
            self._tasks.start(self._admit(node, message))
        elif isinstance(message, messages.Exiting):
            self._exiting[message.rank] = message.code
            if message.code not in (0, self._attempt.options.checkpoint_exit_code):
                self._tasks.start(self._give_up_on(message.rank))
        elif isinstance(message, messages.RankEnded):
            self._rank_ended(node, message.end)
        elif isinstance(message, messages.DaemonEnded) and node in self._running:
            is_hydra = self._plan.mpi and self._plan.mpi.family != OPEN_MPI
            if is_hydra and not message.status and len(self._node_of) > self._plan.layout.size:
                return  # Hydra may start a daemon for one spawn, which then ends normally
            where = f"the MPI's daemon on {self._nodes.name(node)}"
            self._launcher_failed(where, node, *message[1:])

    def _admit(self, node: int, request: messages.Spawning) -> Task[None]:
        """Give a spawned process its rank number, or fail if no CPU is free.

        It waits briefly for room, as processes that were spawned earlier may be about to exit.
        """
        most = sum(self._room)

        def has_room() -> bool:
            return self._attempt.options.oversubscribe or sum(self._running.values()) < most

        if not (yield from self._tasks.until(lambda: has_room() or self._over(), _FOR_ROOM)):
            message = f"MPI_Comm_spawn asked for more processes than the {most} that fit the job."
            outcome = Outcome(FAILED, OUR_FAILURE, message, node, next_step=ROOM_TO_SPAWN)
            self._causes.add(outcome)
        elif not self._over():
            rank = len(self._node_of)
            self._node_of[rank], self._running[node] = node, self._running.get(node, 0) + 1
            self._nodes.send(node, request._replace(rank=rank))

    def _give_up_on(self, rank: int) -> Task[None]:
        """Blame a rank that has failed but waits in MPI_Finalize, once the job falls silent.

        The other ranks may wait for it for ever. They are left alone while they show any work.
        """
        grace = self._attempt.options.grace

        def is_over() -> bool:
            return self._over() or bool(self._causes) or not self._exiting[rank]

        with suppress(GaveUp):
            if (yield from unless(is_over, limits.await_silence(self._attempt, grace))) is not None:
                code = self._exiting[rank]
                problem = (
                    f"exited with code {code}, and waited in MPI_Finalize for the others. They "
                    f"printed and wrote nothing for {format_duration(grace)} (--grace)"
                )
                self._causes.add(self._causes.blame(RankEnd(rank, code, problem=problem)))

    def agent_called(self, node: int, command: str) -> None:
        """The launcher has called our stand-in for ssh. Have that node run the daemon's command."""
        assert self._plan.mpi
        self._nodes.send(node, messages.StartDaemon(self.number, command, self._plan.mpi.prefix))

    def launcher_ended(self, status: int, output: str) -> None:
        if self._running:
            where = f"the MPI's launcher on {self._nodes.name(0)}"
            self._launcher_failed(where, 0, status, output)

    def _launcher_failed(self, what: str, node: int, status: int, output: str) -> None:
        self._launcher_gone = True
        when = "before all ranks had started" if self._unlaunched else "while ranks were running"
        self._causes.launcher_ended(what, when, node, status, output)

    def _rank_ended(self, node: int, end: RankEnd) -> None:
        self._singletons.rank_ended(end)
        self._running[node] = self._running.get(node, 1) - 1
        if not self._running[node]:
            del self._running[node]
        if end.initialized and end.finalized is None:
            self._undismissed.add(node)
        self._causes.rank_ended(end)

    def _over(self) -> bool:
        return bool(self._attempt.outcome) or self.cancelled or not self._running

    def run(self) -> Task[Outcome | None]:
        """Start the ranks and return their outcome, or None if something else ended the launch.

        Some ranks may still be running afterwards.
        """
        self._start()
        patience = 2 * self._attempt.options.node_timeout + len(self._running)
        if not (
            yield from self._tasks.until(
                lambda: not self._unlaunched or self._causes or self._over(), patience
            )
        ):
            late = some(map(self._nodes.name, sorted(self._unlaunched)))
            message = (
                f"the MPI did not start the ranks on {late} within {format_duration(patience)}."
            )
            step = (
                "check that a firewall lets the nodes reach each other; see --interface and "
                "--port-range."
            )
            return Outcome(LOST, OUR_FAILURE, message, min(self._unlaunched), next_step=step)
        while not self._causes and not self._over():
            yield lambda: self._causes or self._over() or self._suspect()
            if self._suspect():
                yield from self._question_leavers()
        if self._causes:
            patient = self._causes.only_the_launcher
            yield from self._tasks.until(self._over, _LINGER if patient else _SETTLE)
        if self._attempt.outcome or self.cancelled:
            return None
        if self._causes:
            outcome = yield from self._with_stack(self._causes.verdict())
            return (yield from self._diagnosed(outcome))
        if self._plan.mpi and (
            alone := self._singletons.verdict(self._plan.mpi, self._initializing)
        ):
            return alone
        return Outcome(FINISHED, 0)

    def _start(self) -> None:
        plan, rank = self._plan, self._plan.first_rank
        window = max(1 << 15, min(1 << 20, (8 << 20) // len(plan.layout.counts)))
        family, version = plan.mpi[:2] if plan.mpi else ("", "")
        watchers = set(self._nodes.one_per_directory)
        counts, members = plan.layout.counts, self._nodes.members
        order = [node for node in plan.order or range(len(counts)) if self._room[node]]
        apart = sum(map(bool, counts)) > 1 and not all(members[n].in_place for n in order)
        route = apart and bool(plan.mpi) and self._attempt.options.route_mpi_io
        may_spawn = sum(self._room) > plan.layout.size or self._attempt.options.oversubscribe
        spawner_dir = members[0].workdir if may_spawn and plan.mpi else ""
        accounts = Counter(host for host, _ in {(m.host, m.account) for m in members.values()})
        for node in dict.fromkeys((*order, *[0] * bool(plan.mpi))):  # node 0 has the launcher
            ranks = list(range(rank, rank + counts[node]))
            rank += len(ranks)
            self._node_of.update(dict.fromkeys(ranks, node))
            self._running.update({node: len(ranks)} if ranks else {})
            details = (plan.layout.threads, plan.programs, family, version, plan.origin, window)
            watch = len(watchers) > 1 and node in watchers
            start = messages.Start(self.number, ranks, *details, watch, route, spawner_dir)
            start = start._replace(
                merged=self._attempt.merged_inputs,
                beside_other_account=accounts[members[node].host] > 1,
                hosts_are_shared=len(accounts) < len(members),
            )
            self._nodes.send(node, start)
        self._unlaunched = set(self._running)
        if plan.mpi:
            interfaces = sorted({members[node].interface for node in order})
            sizes = [program.ranks for program in plan.programs]
            extra = [*self._attempt.options.mpi_arg, *plan.extra]
            hosts = [Host(node, counts[node], self._room[node]) for node in order]
            arguments = LauncherArguments(hosts, sizes, interfaces, extra, bool(spawner_dir))
            self._attempt.port.start_launcher(self.number, arguments)

    def _suspect(self) -> bool:
        """Whether ranks use MPI, and one has exited with 0 but may not have called MPI_Finalize."""
        return bool(self._causes.left) and self._initializing

    def _question_leavers(self) -> Task[None]:
        """Find out whether a rank that exited with 0 has left the others hanging in MPI calls."""
        if (yield from self._tasks.until(lambda: self._causes or self._over(), _LINGER)):
            return
        causes = self._causes
        left, causes.left = causes.left, []
        sure = [end for end in left if not end.initialized or end.finalized is False]
        if sure:
            causes.add(causes.deserted(sure[0]))
        else:  # only Open MPI's launcher knows, and it quits if the rank had not finalized
            causes.dismissed = causes.dismissed or left[0]
            self._dismiss()

    def _dismiss(self) -> None:
        for node in self._undismissed:
            self._nodes.send(node, messages.Dismiss(self.number))
        self._undismissed.clear()

    def _with_stack(self, outcome: Outcome) -> Task[Outcome]:
        """If a rank has crashed, add its stack from the core file to the message."""
        if outcome.rank is None or outcome.exit_code - 128 not in _DUMP_CORE:
            return outcome
        asked = {outcome.node or 0: requests.ExamineCrash(self.number, outcome.rank)}
        round_ = self._nodes.ask(asked, self._attempt.after(_FOR_A_CORE_FILE))
        answers = yield from round_.wait(lambda: self._attempt.hurried)
        first, *rest = outcome.message.splitlines()
        return outcome._replace(message="\n".join((first, *filter(None, answers.values()), *rest)))

    def _diagnosed(self, outcome: Outcome) -> Task[Outcome]:
        """Add to the message any trouble that a node with a failure can find in itself.

        All such nodes are asked, as the first rank to fail need not be on the one with the trouble.
        """
        if outcome.kind == FAILED and outcome.next_step:
            return outcome
        suspects = [outcome.node or 0, *self._causes.nodes]
        asked = dict.fromkeys(suspects, requests.Diagnose())
        round_ = self._nodes.ask(asked, self._attempt.after(_TO_DIAGNOSE))
        answers = yield from round_.wait(self._attempt.decided)
        text, step = next(filter(None, map(answers.get, suspects)), Problem(""))
        message = f"{outcome.message}\n{text}".strip()
        return outcome._replace(message=message, next_step=step or outcome.next_step)

    def linger(self, outcome: Outcome) -> Task[None]:
        """After a rank's failure, give the others the time in which they may still end well."""
        first = next((end for end in self.failures if end.rank == outcome.rank), None)
        if not first or first.status < 0 or first.aborted:
            return
        options, seconds = self._attempt.options, min(_LINGER, self._attempt.options.grace)
        if first.status == options.checkpoint_exit_code:
            seconds = options.grace
        elif first.initialized and first.finalized is not False:
            self._dismiss()
            seconds = options.grace
        yield from self._tasks.until(
            lambda: not self._running or self._launcher_gone or self._attempt.hurried, seconds
        )

    @property
    def running(self) -> bool:
        return bool(self._running)

    @property
    def has_started(self) -> bool:
        """Whether every node has started its ranks."""
        return bool(self._node_of) and not self._unlaunched

    @property
    def is_under_way(self) -> bool:
        """Like `running`, but without nodes whose ranks have not started, as after a stop."""
        return bool(self._running.keys() - self._unlaunched)
