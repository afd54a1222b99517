"""Run what a script's `mpirun` or `srun` asks for."""

from __future__ import annotations

import posixpath
import re
import signal
from collections import deque
from collections.abc import Mapping, Sequence

from condor_mpi.model.commands.mpirun_line import MpirunLine
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.hints import Callable
from condor_mpi.model.launch.layout import Layout
from condor_mpi.model.launch.limits import Limits
from condor_mpi.model.outcome import Outcome
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.launch import Launch, Plan
from condor_mpi.protocol.head.phases.running import Running
from condor_mpi.protocol.head.script.allocation import Allocation, Demand, demand_of
from condor_mpi.protocol.head.script.sharing import Sharing
from condor_mpi.protocol.messages import Program
from condor_mpi.protocol.tasks import Condition, Task

_STOPPED = 128 + signal.SIGTERM


class Caller(NamedTuple):
    """What the ranks inherit from the script."""

    exported: Mapping[str, str]  # the variables that it has set or changed
    cwd: str
    limits: Limits = Limits()
    stdin: str = ""  # its standard input, if that is a file that is the same on another node
    in_pipeline: bool = False  # something may yet write to its standard input
    folders: Sequence[str] = ()  # the folders on node 0 that the arguments point into
    take_stdin: Callable[[], bytes] | None = None  # reads its input, if short and complete


class Launches:
    """The launches that a script asks for. They wait in turn for free CPUs."""

    def __init__(self, attempt: Attempt, running: Running, sharing: Sharing) -> None:
        self._attempt, self._running, self._sharing = attempt, running, sharing
        self._allocation = Allocation()
        self._waiting: deque[object] = deque()  # the launches that wait for CPUs, oldest first
        self._held: dict[int, Layout] = {}  # the CPUs that each launch holds
        self._moved_to: dict[int, Sequence[int]] = {}  # by launch: nodes that get node 0's files
        self._has_waited = False
        script = attempt.facts.script if attempt.facts.is_script_guessed else None
        self._expects_one_directory = bool(
            script and not re.search(r"condor-mpi-(bcast|gather)", script.without_comment_lines())
        )

    def add(self, line: MpirunLine, caller: Caller, hung_up: Condition) -> Task[Launch]:
        """Wait for free CPUs, and return a launch on them. The caller must then call `run`."""
        attempt, driver = self._attempt, self._running.main

        def cancelled() -> object:
            """Also true once the script has exited to checkpoint, so its old requests lapse."""
            return hung_up() or not driver or self._running.main is not driver

        members = self._running.programs.members
        demand = demand_of(line, attempt.options, members)
        layout = yield from self._await_cpus(demand, caller, cancelled)
        # A launch in a pipeline holds no CPUs. The other end of its pipe may be a launch too,
        # which would wait for them for ever.
        held = Layout((), 1) if caller.in_pipeline else layout
        # A launch that runs alone may spawn processes on the CPUs that it leaves free.
        room = [] if self._allocation.is_in_use() else [n // layout.threads for n in demand.cpus]
        self._allocation.take(held)
        # A script cannot know which nodes a launch gets if its usual CPUs are busy. So the script's
        # files are copied to those nodes.
        follow = layout != demand.alone or self._expects_one_directory
        moved = [node for node, ranks in enumerate(layout.counts) if ranks and follow]
        try:
            typed = b""
            if caller.take_stdin and not layout.counts[0]:
                typed = yield from attempt.port.in_thread(caller.take_stdin)
            yield from self._sharing.send_news(moved)
            self._refuse_if_ending(cancelled)
        except BaseException:
            self._allocation.give_back(held)
            raise
        programs = [
            program._replace(stdin_bytes=typed) for program in _programs(line, caller, layout)
        ]
        plan = Plan(layout, programs, self._running.mpi, line.passed, members[0].workdir, room=room)
        launch = self._running.add_launch(plan)
        self._held[launch.number], self._moved_to[launch.number] = held, moved
        return launch

    def _refuse_if_ending(self, cancelled: Condition) -> None:
        if self._attempt.outcome:
            raise CondorMpiError("the job is ending, so nothing more is started.", _STOPPED)
        if cancelled():
            raise CondorMpiError("it was stopped before its ranks had started.", _STOPPED)

    def _await_cpus(self, demand: Demand, caller: Caller, cancelled: Condition) -> Task[Layout]:
        def fit() -> Layout | None:
            return self._allocation.fit(demand, from_node_0=not (caller.stdin or caller.take_stdin))

        self._refuse_if_ending(cancelled)
        if demand.may_share or caller.in_pipeline:
            return fit() or demand.alone
        if (self._waiting or not fit()) and not self._has_waited:
            self._has_waited = True
            self._attempt.port.say(
                "a launch waits until others have freed CPUs. To run them all at once, give "
                "mpirun --oversubscribe, or srun --overlap."
            )
        self._waiting.append(turn := object())
        try:
            yield (
                lambda: self._attempt.outcome or cancelled() or (self._waiting[0] is turn and fit())
            )
        finally:
            self._waiting.remove(turn)
        self._refuse_if_ending(cancelled)
        return fit() or demand.alone

    def run(self, launch: Launch) -> Task[Outcome | None]:
        """Run a launch until no rank is left. Returns its outcome, or None if it was stopped."""
        attempt = self._attempt
        outcome = yield from launch.run()
        if outcome:
            yield from launch.linger(outcome)
        if attempt.outcome:  # all ranks are being stopped, and the script may be waiting for them
            yield lambda: not launch.is_under_way or attempt.ranks_are_gone()
        if launch.number in self._running.launches:
            deadline = attempt.after(attempt.grace + 2 * attempt.options.node_timeout)
            yield from self._running.clear(launch.number, launch.running, deadline)
        try:
            if not attempt.ranks_are_gone():
                yield from self._sharing.fetch_news(self._moved_to.pop(launch.number))
        finally:
            self._allocation.give_back(self._held.pop(launch.number))
        return outcome


def _programs(line: MpirunLine, caller: Caller, layout: Layout) -> list[Program]:
    programs = []
    for segment in line.segments:
        environment = {**caller.exported, **line.environment, **segment.environment}
        if "OMP_NUM_THREADS" in environment:
            environment.setdefault("OMP_THREAD_LIMIT", environment["OMP_NUM_THREADS"])
        folder = posixpath.join(caller.cwd, segment.folder)
        inherited = (
            caller.limits,
            "" if layout.counts[0] else caller.stdin or "/dev/null",
            caller.folders,
        )
        programs.append(
            Program(segment.argv, segment.ranks or layout.size, environment, folder, *inherited)
        )
    return programs
