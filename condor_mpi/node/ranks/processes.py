"""Signal, stop and kill what this node has started, over all launches."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from condor_mpi.model.values import shown, signal_name
from condor_mpi.node.context import Context
from condor_mpi.node.ranks.ranks import Rank, Ranks
from condor_mpi.process import children, memory
from condor_mpi.protocol.messages import DRIVER
from condor_mpi.protocol.requests import EVERY_LAUNCH, CheckpointListed, Halted, Inspected

if TYPE_CHECKING:
    from condor_mpi.process.tree import Member

_SETTLE = 0.5
_TO_STOP = 1.5
# How an MPI ends a rank whose peer has gone, if not by MPI_Abort. Open MPI 5 exits with 14.
_GIVING_UP = (-signal.SIGABRT, 128 + signal.SIGABRT, -signal.SIGPIPE, 128 + signal.SIGPIPE, 14)


def _family(rank: Rank, members: Collection[Member]) -> list[Member]:
    """The rank's process and those still below it. Daemons that it left are dealt with later."""
    below: dict[int, list[Member]] = {}
    for member in members:
        below.setdefault(member.parent, []).append(member)
    family = [member for member in members if member.pid == rank.pid]
    for member in family:
        family += below.get(member.pid, ())
    return family


class NodeProcesses:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.launches: dict[int, Ranks] = {}
        self._told: dict[int, Rank] = {}  # the processes that got a stop signal, by pid
        self._writing: dict[int, str] = {}  # what was being written when each signal was sent
        self._logs: set[str] = set()  # files that were only being appended to then
        self._cut_short: set[str] = set()  # files whose writers we have ended
        self._stopping_since = 0.0
        self._older_segments = memory.shared_segments()
        self._segments: set[str] = set()  # of ranks that we gave no chance to remove them

    def _chosen(self, launch: int) -> list[Ranks]:
        return [
            ranks for number, ranks in self.launches.items() if launch in (number, EVERY_LAUNCH)
        ]

    def _ranks(self, launch: int = EVERY_LAUNCH) -> list[Rank]:
        return [rank for ranks in self._chosen(launch) for rank in ranks.all]

    def _running(self, launch: int = EVERY_LAUNCH) -> list[Rank]:
        return [rank for rank in self._ranks(launch) if rank.running]

    def warn(self, number: int) -> int:
        """A script that does not expect the signal is spared it."""
        from condor_mpi.process import tree

        members, reached = tree.descendants(), 0
        for rank in self._running():
            family = _family(rank, members)
            targets = tree.warning_targets(family, number)
            if rank.number == DRIVER:
                targets = [m for m in family[:1] if m.catches(number)]
            for member in targets or family[: rank.number != DRIVER]:
                children.send(member.pid, number)
            reached += rank.number != DRIVER
        return reached

    def pause(self, on: bool) -> list[str]:
        """Blocks until they are stopped, and returns those that are not."""
        from condor_mpi.process import tree

        tags = {rank.tag for rank in self._ranks()}
        self._context.paused = on
        if not on:
            tree.thaw([member for member in tree.descendants() if member.tag in tags])
            return []
        moving, deadline = tree.freeze(tags), time.monotonic() + _TO_STOP
        while (moving := [m for m in moving if not m.at_rest()]) and time.monotonic() < deadline:
            time.sleep(0.005)
        return [member.describe() for member in moving]

    def stop(self, launch: int, number: int) -> None:
        for ranks in self._chosen(launch):
            ranks.closed = True
        self._stopping_since = self._stopping_since or time.time()
        untold = [rank for rank in self._running(launch) if not rank.told_to_stop]
        if not untold:
            return
        from condor_mpi.process import tree

        # Frozen, the ranks can neither fork nor open a file between our look and the signal.
        frozen = tree.freeze({rank.tag for rank in untold})
        self._note_files(number, frozen)
        for rank in untold:
            rank.told_to_stop = number
            targets = tree.stop_targets(_family(rank, frozen), number)
            if launch == EVERY_LAUNCH:
                self._note_writers(targets, number)
            for pid in [member.pid for member in targets] or [rank.pid]:
                self._told[pid] = rank
                children.send(pid, number)
        tree.thaw(frozen)

    def _note_files(self, number: int, frozen: Collection[Member]) -> None:
        if fresh := memory.shared_segments() - self._older_segments:
            self._segments.update(*(member.shared_memory() & fresh for member in frozen))
        if self._context.options.checkpoint:
            with suppress(OSError):
                self._logs.update(path for path, appends in self._being_written() if appends)
                # The node and the head may both order a kill, and the second finds nothing open.
                self._writing[number] = self._writing.get(number) or self._survey(_SETTLE).busy

    def _note_writers(self, members: Collection[Member], number: int) -> None:
        """A rank's status does not show the death of a writer below it, or of one that it left."""
        if self._context.options.checkpoint:
            doomed = [member for member in members if member.dies_of(number)]
            files = [file for member in doomed for file in member.files_being_written()]
            self._cut_short.update(path for path, appends in files if not appends)

    def _changed_since_stop(self, earlier: float = 0) -> bool:
        if self._context.options.checkpoint:
            with suppress(OSError):
                return bool(self._survey(time.time() - self._stopping_since + earlier).busy)
        return False

    def _still_there(self, launch: int) -> list[Rank]:
        self._told = {pid: rank for pid, rank in self._told.items() if children.exists(pid)}
        told = set(self._told.values())
        return [rank for rank in self._ranks(launch) if rank.running or rank in told]

    def busy(self, launch: int) -> bool:
        return bool(self._still_there(launch))

    def kill(self, launch: int) -> None:
        from condor_mpi.process import tree

        doomed = self._still_there(launch)
        frozen = tree.freeze({rank.tag for rank in doomed})
        self._note_files(signal.SIGKILL, frozen)
        for rank in doomed:
            rank.killed = True
            if rank.running:
                children.kill_group(rank.pid)
        for member in frozen:
            children.send(member.pid, signal.SIGKILL)

    def halted(self, launch: int) -> Halted:
        ranks = self._ranks(launch)
        torn = next(filter(None, map(self._torn_by, ranks)), "")
        obeyed = any(rank.told_to_stop and not rank.killed for rank in ranks)
        saved = obeyed and self._changed_since_stop()
        return Halted([rank.number for rank in ranks if rank.killed], torn, saved)

    def _torn_by(self, rank: Rank) -> str:
        status = rank.status or 0
        if status == self._context.options.checkpoint_exit_code and rank.proxy.abort_code is None:
            status = 0
        if not rank.killed and (rank.proxy.abort_code is not None or status in _GIVING_UP):
            unsafe = self._writing.get(rank.told_to_stop) or self._changed_since_stop(2 * _SETTLE)
            return f"rank {rank.number} was aborted while the files were changing" if unsafe else ""
        died_of = signal.SIGKILL if rank.killed else status - 128 if status > 128 else -status
        if died_of <= 0 or died_of >= signal.NSIG:
            return ""
        death = f"rank {rank.number} was killed by {signal_name(died_of)}"
        if not rank.killed and died_of != rank.told_to_stop:
            return death
        return f"{death} while {busy}" if (busy := self._writing.get(died_of)) else ""

    def output_open(self, launch: int) -> bool:
        return any(ranks.streams.ranks_may_write for ranks in self._chosen(launch))

    def end_launcher(self, launch: int) -> None:
        for ranks in self._chosen(launch):
            ranks.end_launcher()

    def close_output(self, launch: int) -> None:
        for ranks in self._chosen(launch):
            ranks.streams.close()
        self.launches = {
            n: ranks for n, ranks in self.launches.items() if launch not in (n, EVERY_LAUNCH)
        }
        if not self.launches:
            memory.remove_segments(self._segments)
            self._segments, self._logs, self._writing, self._stopping_since = set(), set(), {}, 0

    def any_left(self) -> bool:
        return children.has_children()

    def signal_strays(self, kill: bool) -> Sequence[str]:
        from condor_mpi.process import tree

        members = tree.descendants()
        described = [member.describe() for member in members]
        strays = [member for member in members if member.tag != 0]
        self._note_writers(strays, signal.SIGKILL if kill else signal.SIGTERM)
        for member in members:
            if kill or member.tag == 0:
                children.send(member.pid, signal.SIGKILL)
            elif member.pid not in self._told:
                children.send(member.pid, signal.SIGTERM)
                children.send(member.pid, signal.SIGCONT)
        return described

    def _being_written(self) -> list[tuple[str, bool]]:
        if not children.has_children():
            return []
        from condor_mpi.process import tree

        return [file for m in tree.descendants() if m.tag != 0 for file in m.files_being_written()]

    def survey(self, settle: float) -> CheckpointListed:
        found, root = self._survey(settle), os.path.realpath(self._context.folder.root)
        for entry in found.entries:
            if f"{root}/{entry.source}" in self._cut_short:
                return found._replace(busy=f"the writer of {shown(entry.source)} was killed")
        return found

    def _survey(self, settle: float) -> CheckpointListed:
        from condor_mpi.transfer import checkpoint

        context = self._context
        writers = [*self._being_written(), *((path, True) for path in list(self._logs))]
        return checkpoint.survey(context.folder, context.options.checkpoint, writers, settle)

    def inspect(self) -> Inspected:
        from condor_mpi.process import tree

        # Not st_mtime, which an unpacked archive may have put in the future.
        newest = max((found.st_ctime for _, found in self._context.folder.walk()), default=0)
        for path, _ in self._being_written():
            with suppress(OSError):
                if not path.startswith(("/dev/", self._context.private)):
                    newest = max(newest, os.stat(path).st_ctime)
        # The head has not seen a line that is unfinished, such as a progress bar.
        newest = max([newest, *(out.last_read for rank in self._ranks() for out in rank.sources)])
        members, states = tree.descendants(), []
        for rank in self._ranks():
            family = _family(rank, members) if rank.running else []
            main = [member for member in family if member.has_mpi()] or family[-1:]
            states.append((rank.number, main[0].state() if main else "ended"))
        return Inspected(max(0, time.time() - newest), sorted(states))
