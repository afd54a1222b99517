"""Notice a rank clearing an input that an earlier job merged from several nodes' parts.

A program that runs again often has one rank clear its old result, before all write their parts.
The other nodes' copies must be cleared too. Otherwise nobody could tell their ranks' bytes from
the old ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from condor_mpi.model.copies import EMPTIED, UNLINKED
from condor_mpi.node.ranks.copies.own_changes import OwnChanges
from condor_mpi.process import inotify

# An unlink changes the count of links, which is one of the attributes.
_FIRST_CHANGE = inotify.MODIFY | inotify.ATTRIB | inotify.MOVE_SELF | inotify.ONCE


class MergedInputs:
    def __init__(self, changes: OwnChanges, paths: Sequence[str]) -> None:
        self._lstat, self.paths, self._group = changes.lstat, set(paths), 0
        self.notices = inotify.Inotify(changes.root)
        self._inodes: dict[str, int] = {}

    def note_inodes(self) -> None:
        """Blocks. Before each launch."""
        self._inodes = {path: found.st_ino for path in self.paths if (found := self._lstat(path))}

    def hold(self, group: int) -> None:
        """A change counts only while it stops this process group. Later, ranks may have written."""
        if group != self._group:
            self._group = group
            self.notices.stop_on_events(0)
            self.notices.forget_all()
            self.notices.stop_on_events(group)
            for path in self.paths if group else ():
                self.notices.watch(path, _FIRST_CHANGE)

    def look(self) -> Iterator[tuple[str, str]]:
        """Blocks. Yields a kind of deed, and the path."""
        for path, event in list(self.notices.events()):
            found = self._lstat(path)
            if not (found and found.st_nlink and found.st_ino == self._inodes.get(path)):
                yield UNLINKED, path
            elif not found.st_size:
                yield EMPTIED, path
            elif event & inotify.ATTRIB and self._group:  # such as a chmod
                self.notices.watch(path, _FIRST_CHANGE)
