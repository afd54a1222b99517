"""Start, signal, stop and kill this node's ranks, over all launches.

To *freeze* ranks is to stop all their processes with SIGSTOP, and to *thaw* them is to send
SIGCONT. Only one signal is dealt with at a time, or the end of one could thaw the processes that
another has frozen. Processes and files are examined on threads, so that the node stays in touch
meanwhile.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property

from condor_mpi.lean import signal
from condor_mpi.model.hints import TYPE_CHECKING, Any, Callable, TypeVar
from condor_mpi.node.loop import Loop
from condor_mpi.node.prepare.preparation import Preparation
from condor_mpi.node.ranks.reaper import Reaper
from condor_mpi.process import children, shared_memory
from condor_mpi.protocol.messages import DRIVER, Start
from condor_mpi.protocol.requests import EVERY_LAUNCH, Halted, Inspected, ListCheckpoint, Listed
from condor_mpi.protocol.tasks import Deadline, GaveUp, Task, unless
from condor_mpi.transfer.scan import Folder

if TYPE_CHECKING:
    from condor_mpi.node.debug.user_command import UserCommand
    from condor_mpi.node.prepare.rank_commands import RankCommands
    from condor_mpi.node.ranks.checkpoint_watch import CheckpointWatch
    from condor_mpi.node.ranks.copies.watch import CopyWatch
    from condor_mpi.node.ranks.rank import Rank
    from condor_mpi.node.ranks.ranks import Ranks
    from condor_mpi.process.tree import Member

T = TypeVar("T")
_TOO_SLOW = "its files took too long to look at"


class NodeProcesses:
    """The real `protocol.worker.stopping.Processes`, which also starts and pauses the ranks."""

    def __init__(
        self,
        loop: Loop,
        node: Preparation,
        attempt: int,
        reaper: Reaper,
        folder: Folder,
        send: Callable[[object], None],
    ) -> None:
        self._loop, self._node, self._reaper, self._send = loop, node, reaper, send
        self._attempt, self._folder, self._scratch = attempt, folder, node.scratch
        self.launches: dict[int, Ranks] = {}
        self.inputs: dict[int, int] = {}  # stdin of the launches that a script has started
        self.user_commands: dict[str, UserCommand] = {}  # by session
        self.last_warned: dict[int, float] = {}  # when the whole job last got each signal
        self.paused = False
        self.alone = False  # the head is lost
        self.checkpoints: CheckpointWatch | None = None  # only with --checkpoint
        self._signalling = self._frozen = False
        self._copies: CopyWatch | None = None  # only where the nodes share no directory
        self._told: dict[int, Rank] = {}  # the processes that got a stop signal, by pid
        self._segments: set[str] = set()  # in /dev/shm, which ranks had no chance to remove

    @cached_property
    def commands(self) -> RankCommands:
        from condor_mpi.node.prepare.rank_commands import RankCommands

        return RankCommands(self._node, self._attempt)

    def start(self, start: Start) -> None:
        """Begin a launch. Its code is imported only here, while node 0's mpirun is starting."""
        from condor_mpi.node.ranks.ranks import Ranks

        stdin = self.inputs.get(start.launch, 0)
        if not stdin and start.launch > 1:  # a program that is started again reads it from the top
            with suppress(OSError):
                os.lseek(0, 0, os.SEEK_SET)
        given = start, self._loop, self.commands, self._reaper, self._send, stdin
        self.launches[start.launch] = Ranks(*given, lambda: self.paused, lambda: self.copies)

    @property
    def copies(self) -> CopyWatch:
        from condor_mpi.node.ranks.copies.watch import CopyWatch

        if not self._copies:
            given = self._loop, self._node, self._folder, self._send, self._go_on
            self._copies = CopyWatch(*given, lambda: self.alone)
            if self.checkpoints:
                self.checkpoints.is_stand_in = self._copies.is_stand_in
        return self._copies

    def _go_on(self, group: int, is_due: Callable[[], bool]) -> Task[None]:
        """Continue a rank that `copies.holds` has stopped, unless the ranks are frozen."""
        yield lambda: not self._signalling
        if not self._frozen and any(rank.pid == group for rank in self.ranks()) and is_due():
            children.send(-group, signal.SIGCONT)  # a second signal could end the next hold

    def unwatched(self, request: Any, work: Task[T]) -> Task[T]:
        """Run a request's `work`, and keep its use of files from being taken for a rank's."""
        return self._copies.excusing(request, work) if self._copies else work

    def _listing(self, work: Callable[[], T]) -> Task[T]:
        return self.unwatched(ListCheckpoint(0), self._loop.in_thread(work))

    def described(self, listed: Listed) -> Listed:
        return self._copies.described(listed) if self._copies else listed

    def _chosen(self, launch: int) -> list[Ranks]:
        return [ranks for n, ranks in self.launches.items() if launch in (n, EVERY_LAUNCH)]

    def ranks(self, launch: int = EVERY_LAUNCH) -> list[Rank]:
        return [rank for ranks in self._chosen(launch) for rank in ranks.all]

    def _in_turn(self, task: Task[T]) -> Task[T]:
        yield lambda: not self._signalling
        self._signalling = True
        try:
            return (yield from task)
        finally:
            self._signalling = False

    def warn(self, number: int, launch: int) -> Task[int]:
        def warn() -> int:
            from condor_mpi.node.ranks import trees

            return trees.warn(running, number)

        running = [rank for rank in self.ranks(launch) if rank.running]
        return self._in_turn(self._loop.in_thread(warn))

    def driver_catches(self, number: int) -> Task[bool]:
        def look() -> bool:
            from condor_mpi.process import tree

            return any(m.catches(number) for m in tree.descendants() if m.pid in drivers)

        drivers = [rank.pid for rank in self.ranks() if rank.number == DRIVER]
        return self._loop.in_thread(look)

    def pause(self, on: bool) -> Task[list[str]]:
        self.paused = on
        return self.set_frozen(on)

    def set_frozen(self, on: bool) -> Task[list[str]]:
        def change() -> list[str]:
            from condor_mpi.node.ranks import trees

            return trees.set_frozen(tags, on)

        tags, self._frozen = {rank.tag for rank in self.ranks() if rank.pid}, on
        return self._in_turn(self._loop.in_thread(change))

    def inspect(self) -> Task[Inspected]:
        def look() -> Inspected:
            from condor_mpi.node.ranks import trees

            return trees.inspect(ranks, self._folder, self._scratch.path)

        ranks = self.ranks()
        return self._loop.in_thread(look)

    def _end_user_commands(self, launch: int) -> None:
        while launch == EVERY_LAUNCH and self.user_commands:
            self.user_commands.popitem()[1].end("the job's ranks have ended")

    def stop(self, launch: int, number: int, patience: float) -> Task[None]:
        self._end_user_commands(launch)
        for ranks in self._chosen(launch):
            ranks.closed = True
        if self._copies and launch == EVERY_LAUNCH:  # the ranks need their grace for saving
            self._copies.hold(0)
        if self.checkpoints:
            self.checkpoints.stopping_since = self.checkpoints.stopping_since or time.time()
        return self._in_turn(self._stop(launch, number, patience))

    def _stop(self, launch: int, number: int, patience: float) -> Task[None]:
        def look() -> tuple[list[Member], list[list[Member]]]:
            from condor_mpi.process import tree

            frozen = self._freeze(untold)
            targets = [tree.stop_targets(tree.family_of(r.pid, frozen), number) for r in untold]
            if self.checkpoints and launch == EVERY_LAUNCH:
                self.checkpoints.note_writers([one for some in targets for one in some], number)
            return frozen, targets

        if untold := [
            rank for rank in self.ranks(launch) if rank.running and not rank.told_to_stop
        ]:
            # Frozen, the ranks can neither fork nor open a file between our look and the signal.
            frozen, targets = yield from self._loop.in_thread(look)
            yield from self._note_files(number, patience)
            for rank, members in zip(untold, targets):
                rank.told_to_stop = number
                for pid in [member.pid for member in members] or [rank.pid] * rank.running:
                    self._told[pid] = rank
                    children.send(pid, number)
            from condor_mpi.process import tree

            tree.thaw(frozen)

    def _freeze(self, ranks: Collection[Rank]) -> list[Member]:
        from condor_mpi.process import tree

        frozen = tree.freeze({rank.tag for rank in ranks})
        if fresh := shared_memory.shared_segments() - self._scratch.older_segments:
            self._segments.update(*(member.shared_memory() & fresh for member in frozen))
        return frozen

    def _note_files(self, number: int, patience: float) -> Task[None]:
        """Note which checkpoint files are being written, but for at most `patience` seconds.

        A large or slow directory must not use up the time that the ranks need for saving.
        """
        if watch := self.checkpoints:
            looking = self._listing(lambda: watch.note_files(number))
            try:
                yield from self._loop.tasks.within(patience, looking)
            except GaveUp:
                watch.writing.setdefault(number, _TOO_SLOW)

    def _still_there(self, launch: int) -> list[Rank]:
        self._told = {pid: rank for pid, rank in self._told.items() if children.exists(pid)}
        told = set(self._told.values())
        return [rank for rank in self.ranks(launch) if rank.running or rank in told]

    def busy(self, launch: int) -> bool:
        return bool(self._still_there(launch))

    def kill(self, launch: int, patience: float) -> Task[None]:
        return self._in_turn(self._kill(launch, patience))

    def _kill(self, launch: int, patience: float) -> Task[None]:
        if doomed := [rank for rank in self._still_there(launch) if not rank.killed]:
            frozen = yield from self._loop.in_thread(lambda: self._freeze(doomed))
            yield from self._note_files(signal.SIGKILL, patience)
            for rank in set(doomed).intersection(self._still_there(launch)):
                rank.killed = True
                if rank.running:
                    children.kill_group(rank.pid)
            for member in frozen:
                children.send(member.pid, signal.SIGKILL)

    def halted(self, launch: int, patience: float) -> Task[Halted]:
        ranks, torn, saved = self.ranks(launch), "", False
        if watch := self.checkpoints:
            # These cautious answers stand if looking at the files takes too long.
            torn, saved = f"on node {self._folder.node}, {_TOO_SLOW}", True
            deadline = Deadline(self._loop.tasks.clock, patience)
            with suppress(GaveUp):
                look = self._listing
                torn = yield from unless(lambda: deadline.passed, look(lambda: watch.torn(ranks)))
                saved = yield from unless(lambda: deadline.passed, look(lambda: watch.saved(ranks)))
        return Halted([rank.number for rank in ranks if rank.killed], torn, saved)

    def output_open(self, launch: int) -> bool:
        return any(ranks.streams.ranks_may_write for ranks in self._chosen(launch))

    def end_launcher(self, launch: int) -> None:
        self._end_user_commands(launch)
        for ranks in self._chosen(launch):
            ranks.end_launcher()

    def close_output(self, launch: int) -> Task[None]:
        def remove_files() -> None:
            for ranks in chosen:
                ranks.remove_files()
            shared_memory.remove_segments(segments)

        chosen, segments = self._chosen(launch), set[str]()
        for ranks in chosen:
            ranks.close_output()
        self.launches = {n: ranks for n, ranks in self.launches.items() if ranks not in chosen}
        if not self.launches:
            segments, self._segments = self._segments, segments
            if self.checkpoints:
                self.checkpoints.forget_stop()
        if self._copies and not any(ranks.has_mpi for ranks in self.launches.values()):
            yield from self._copies.end(last=launch == EVERY_LAUNCH)
        yield from self._loop.in_thread(remove_files)

    def any_left(self) -> bool:
        return children.has_children()

    def signal_strays(self, kill: bool) -> Task[Sequence[str]]:
        """Signal every process that is left, and describe each. Those of no rank get SIGKILL."""

        def send() -> Sequence[str]:
            from condor_mpi.process import tree

            members = tree.descendants()
            described = [member.describe() for member in members]
            if self.checkpoints:
                strays = [member for member in members if member.tag != 0]
                self.checkpoints.note_writers(strays, signal.SIGKILL if kill else signal.SIGTERM)
            for member in members:
                if kill or member.tag == 0:
                    children.send(member.pid, signal.SIGKILL)
                elif member.pid not in self._told:
                    children.send(member.pid, signal.SIGTERM)
                    children.send(member.pid, signal.SIGCONT)
            return described

        return self._in_turn(self._loop.in_thread(send))
