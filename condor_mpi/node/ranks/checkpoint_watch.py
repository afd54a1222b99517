"""Tell whether a node's checkpoint files are whole, from what its ranks were doing when stopped.

The files are *torn* if a rank may have ended in the middle of writing them. The methods look at
files, and so may block.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from condor_mpi.model.hints import Callable
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import shown, signal_name
from condor_mpi.node.ranks.rank import Rank
from condor_mpi.process import tree
from condor_mpi.protocol.requests import CheckpointListed
from condor_mpi.transfer import checkpoint
from condor_mpi.transfer.scan import Folder

_SETTLE = 0.5
# How an MPI ends a rank whose peer has gone, if not by MPI_Abort. Open MPI 5 exits with 14.
_GIVING_UP = (-signal.SIGABRT, 128 + signal.SIGABRT, -signal.SIGPIPE, 128 + signal.SIGPIPE, 14)


class CheckpointWatch:
    def __init__(self, folder: Folder, options: RunOptions) -> None:
        self._folder, self._options = folder, options
        self._cut_short: set[str] = set()  # files whose writers we have ended
        self.is_stand_in: Callable[[str], bool] = lambda path: False
        self.forget_stop()

    def forget_stop(self) -> None:
        self.stopping_since = 0.0
        self.writing: dict[int, str] = {}  # what was being written when each signal was sent
        self._logs: set[str] = set()  # files that were only being appended to then

    def note_writers(self, members: Collection[tree.Member], number: int) -> None:
        """Note the files that signal `number` will cut short, by killing the process that writes.

        A rank's exit status does not show the death of a writer that it started or left behind.
        """
        doomed = [member for member in members if member.dies_of(number)]
        files = [file for member in doomed for file in member.files_being_written()]
        self._cut_short.update(path for path, appends in files if not appends)

    def note_files(self, number: int) -> None:
        """Note which files are being written. Call it just before the ranks get signal `number`."""
        with suppress(OSError):
            self._logs.update(path for path, appends in tree.files_being_written() if appends)
            # The node and the head may both order a kill, and the second finds nothing open.
            self.writing[number] = self.writing.get(number) or self._list(_SETTLE).busy

    def torn(self, ranks: Sequence[Rank]) -> str:
        """Return why the files cannot be trusted, or "" if they can."""
        return next(filter(None, map(self._torn_by, ranks)), "")

    def saved(self, ranks: Sequence[Rank]) -> bool:
        """Whether the files have changed since the stop, and a rank that was told left in time."""
        return any(rank.told_to_stop and not rank.killed for rank in ranks) and self._changed()

    def _changed(self, earlier: float = 0) -> bool:
        """Whether the files have changed since the stop began, or `earlier` seconds before that."""
        with suppress(OSError):
            return bool(self._list(time.time() - self.stopping_since + earlier).busy)
        return False

    def _torn_by(self, rank: Rank) -> str:
        status, aborted = rank.status or 0, rank.proxy.abort_code is not None
        if status == self._options.checkpoint_exit_code and not aborted:
            status = 0
        if not rank.killed and (aborted or status in _GIVING_UP):
            unsafe = self.writing.get(rank.told_to_stop) or self._changed(2 * _SETTLE)
            return f"rank {rank.number} was aborted while the files were changing" if unsafe else ""
        died_of = signal.SIGKILL if rank.killed else status - 128 if status > 128 else -status
        if died_of <= 0 or died_of >= signal.NSIG:
            return ""
        death = f"rank {rank.number} was killed by {signal_name(died_of)}"
        if not rank.killed and died_of != rank.told_to_stop:
            return death
        return f"{death} while {busy}" if (busy := self.writing.get(died_of)) else ""

    def list_files(self, settle: float) -> CheckpointListed:
        found, root = self._list(settle), os.path.realpath(self._folder.root)
        found = found._replace(entries=[e for e in found.entries if not self.is_stand_in(e.source)])
        for entry in found.entries:
            if f"{root}/{entry.source}" in self._cut_short:
                return found._replace(busy=f"the writer of {shown(entry.source)} was killed")
        return found

    def _list(self, settle: float) -> CheckpointListed:
        writers = [*tree.files_being_written(), *((path, True) for path in list(self._logs))]
        return checkpoint.list_files(self._folder, self._options.checkpoint, writers, settle)
