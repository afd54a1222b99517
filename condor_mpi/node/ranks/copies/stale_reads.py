"""Notice a rank reading a file after another node has changed its copy. Every method may block.

A file is watched only from the moment at which the news arrives. So no clocks are compared, and a
read that came before the change is never blamed.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from condor_mpi.model.copies import MOST_WATCHED, READ_STALE, RENAMED_STALE
from condor_mpi.model.recent import Recent
from condor_mpi.process import inotify

_CLOSELY = inotify.OPEN | inotify.CLOSE_NOWRITE | inotify.CLOSE_WRITE | inotify.MOVE_SELF


class StaleReads:
    def __init__(self, root: str) -> None:
        self._root = root
        self.notices = inotify.Inotify(root)
        # For each stale file, a node that has changed it.
        self.writers: Recent[str, int] = Recent(MOST_WATCHED, self.unmark)
        self._read_at: dict[str, int] = {}  # its access time when it became stale
        self._closely: set[str] = set()
        self.opened: set[str] = set()  # files opened since they became stale, and not closed again

    def mark(self, path: str, writer: int, closely: bool) -> None:
        """Start to watch a file that node `writer` has changed."""
        with suppress(OSError):
            self._read_at.setdefault(path, os.lstat(os.path.join(self._root, path)).st_atime_ns)
            self.writers[path] = writer
            self._closely.update([path] * closely)
            self.notices.watch(path, inotify.ACCESS | (_CLOSELY if closely else 0))

    def unmark(self, path: str) -> None:
        self.notices.forget(path)
        self.writers.pop(path, None)
        self._read_at.pop(path, None)
        self._closely.discard(path)
        self.opened.discard(path)

    @contextmanager
    def looking_away(self, path: str) -> Iterator[None]:
        """Do not watch the file meanwhile, so that we can read it ourselves."""
        self.notices.forget(path)
        try:
            yield
        finally:
            if path in self.writers:
                self.mark(path, self.writers[path], path in self._closely)

    def look(self, listing: bool) -> list[tuple[str, str, int]]:
        """Return (kind of deed, path, writer) once for each stale file that was read or renamed.

        A read beyond the end of a file causes no event. It shows in the access time, where the file
        system keeps that. Another sign is a file that was opened only for reading. That sign is
        ignored while we are `listing` files, as we then open them too.
        """
        found: dict[str, str] = {}
        closed = set()
        for path, event in self.notices.events():
            if path not in self.writers:  # a folder has taken the file's name
                continue
            only_to_read = event & inotify.CLOSE_NOWRITE and path in self.opened
            if event & inotify.ACCESS or (only_to_read and not listing):
                found.setdefault(path, READ_STALE)
            elif event & inotify.MOVE_SELF:
                found.setdefault(path, RENAMED_STALE)
            elif event & inotify.OPEN:
                self.opened.add(path)
                closed.discard(path)
            elif event & (inotify.CLOSE_WRITE | inotify.CLOSE_NOWRITE):
                closed.add(path)
        found.update((path, READ_STALE) for path in self.opened if self._was_read(path))
        self.opened -= closed
        return [(kind, path, self.writers[path]) for path, kind in found.items()]

    def _was_read(self, path: str) -> bool:
        with suppress(OSError):
            now = os.lstat(os.path.join(self._root, path))
            # An access time that equals the modification time comes from `touch`, not a read.
            return now.st_atime_ns not in (self._read_at[path], now.st_mtime_ns)
        return False
