"""Decide which events stop the node's first rank, and when that rank may go on.

A rank can write a file, pass a barrier and have another node read it, all before we have heard of
the write. So once the job uses MPI-IO, the kernel stops the node's first rank at each event. We
continue it when every node has taken the news in. No collective call can end without that rank.
Such a stop is a *hold*, which has nothing to do with a held job. The time for holds is limited.

A job without MPI-IO is held for its first events, and then for a few each second. That lets the
nodes learn in time which files they share, and make the folders that MPI_File_open will need.
Events of its `SharedFiles` hold it with no limit, since a shared file system would make it wait
too.
"""

from __future__ import annotations

from condor_mpi.node.ranks.copies.directory import Directory
from condor_mpi.process.inotify import Inotify
from condor_mpi.protocol.tasks import Clock

_SECONDS, SHARE = 10.0, 0.05  # all holds may take so long, and this share of the job's time
_AT_ONCE, _EACH_SECOND = 200, 5  # holds, without MPI-IO
LOOK_AGAIN = 0.5


class Holds:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.group, self.only_rank = 0, False  # the first rank's process group, or 0
        self.at_any_change = False
        self.seconds = 0.0  # spent in holds while the job uses MPI-IO
        self._left, self._counted = float(_AT_ONCE), (0.0, 0)  # as of this time and look
        self._stopping: list[Inotify] = []
        self._continued_at, self._continued_after = 0.0, 0  # the time, and the bytes of events

    @property
    def have_time(self) -> bool:
        return self.seconds < _SECONDS + SHARE * self._clock.now()

    def allow_more(self) -> None:
        self._left = _AT_ONCE

    def use_up(self) -> None:
        self._left = -_AT_ONCE

    def _any_left(self, looks: int) -> bool:
        """Whether a job without MPI-IO may be held again. Each new look uses up one hold."""
        (then, before), now = self._counted, self._clock.now()
        self._counted = now, looks
        left = min(_AT_ONCE, self._left + _EACH_SECOND * (now - then))
        self._left = left - (looks - before) * self.at_any_change
        # A file takes several holds, so they begin again only once there are enough.
        return self._left >= (1 if self.at_any_change else _AT_ONCE / 10)

    def arrange(self, directory: Directory, hints: Inotify) -> None:
        """Tell the kernel which events are to stop the first rank from now on."""
        changes, shared = directory.changes, directory.shared
        allowed = self.have_time if changes.closely else self._any_left(changes.busy_looks)
        self.at_any_change = bool(self.group) and allowed
        changes.notices.stop_on_events(self.group if self.at_any_change else 0)
        before_mpi_io = 0 if changes.closely else self.group
        hints.stop_on_events(before_mpi_io)
        self._stopping = [changes.notices] * self.at_any_change
        if shared:
            shared.hold(before_mpi_io, self.only_rank)
            self._stopping.append(shared.notices)
        self._stopping += [hints] * bool(self._stopping)

    @property
    def are_used_up(self) -> bool:
        return bool(self.group) and not self.at_any_change

    @property
    def need_care(self) -> bool:
        """Whether any event stops the rank. An early or needless SIGCONT could then end a hold."""
        return bool(self._stopping)

    @property
    def events_wait(self) -> bool:
        return any(notices.waiting for notices in self._stopping)

    def may_continue(self) -> bool:
        """Whether to send SIGCONT. For the same events, it is repeated only after LOOK_AGAIN.

        The repeat is needed because the kernel's SIGSTOP may have come late.
        """
        taken, now = sum(notices.taken for notices in self._stopping), self._clock.now()
        if taken == self._continued_after and now < self._continued_at + LOOK_AGAIN:
            return False
        self._continued_after, self._continued_at = taken, now
        return True
