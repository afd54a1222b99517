"""Empty files that stand in for those that another node has made or emptied. It all may block.

With one, a rank can write its part of the file, and we can see if it tries to read. The kernel
reports nothing of a rank that finds no file. A stand-in that was not written is never output.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from condor_mpi.model.copies import MOST_WATCHED
from condor_mpi.model.recent import Recent
from condor_mpi.node.ranks.copies.own_changes import BLANK, FILLED, OwnChanges


class StandIns:
    def __init__(self, changes: OwnChanges) -> None:
        self._changes = changes
        # Each one's inode and time.
        self._made: Recent[str, tuple[int, int]] = Recent(MOST_WATCHED, self.withdraw)

    def __contains__(self, path: str) -> bool:
        """Also after a rank has made it its own."""
        return path in self._made

    def place(self, path: str, empty: bool) -> None:
        """Without `empty`, a file that is there stays as it is."""
        changes, whole = self._changes, os.path.join(self._changes.root, path)
        if not empty and changes.size(path) >= 0:
            return
        changes.notices.forget(path)
        state = FILLED
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError):
            self.place_folder(os.path.dirname(path))
            descriptor = os.open(whole, flags | (os.O_TRUNC if empty else os.O_EXCL), 0o666)
            try:
                # With times in the past, the first read and the first write are sure to show.
                os.utime(descriptor, (0, int(time.time()) - 2))
                found = os.fstat(descriptor)
            finally:
                os.close(descriptor)
            self._made[path], state = (found.st_ino, found.st_mtime_ns), BLANK
        changes.expect_write(path, state)

    def place_folder(self, path: str) -> None:
        names, lent = path.split("/"), self._changes.lent
        for depth in range(len(names)) if path and len(lent) < MOST_WATCHED else ():
            with suppress(OSError):
                os.mkdir(os.path.join(self._changes.root, *names[: depth + 1]))
                lent.add("/".join(names[: depth + 1]))

    def is_one(self, path: str) -> bool:
        with suppress(OSError):
            found = os.lstat(os.path.join(self._changes.root, path))
            return not found.st_size and self._made.get(path) == (found.st_ino, found.st_mtime_ns)
        return False

    def withdraw(self, path: str) -> bool:
        """Returns False if a rank has made the file its own."""
        if untouched := self.is_one(path):
            with suppress(OSError):
                os.unlink(os.path.join(self._changes.root, path))
        self._made.pop(path, None)
        return untouched

    def withdraw_folder(self, path: str) -> None:
        """It stays if a rank here has made it, or has put something into it."""
        if path in self._changes.lent:
            with suppress(OSError):
                os.rmdir(os.path.join(self._changes.root, path))
                self._changes.lent.remove(path)

    def withdraw_all(self) -> list[str]:
        """Returns the files."""
        withdrawn = [path for path in list(self._made) if self.withdraw(path)]
        for folder in sorted(self._changes.lent, reverse=True):
            self.withdraw_folder(folder)
        self._changes.lent.clear()
        return withdrawn
