"""A *stand-in* is an empty file that we make here when another node has made or emptied a file.

It lets a rank write its part of the file. It also lets us see a rank that tries to read, as the
kernel reports nothing of a rank that finds no file. A stand-in that was not written is never
output. Everything here may block.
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
        # The inode and modification time of each stand-in, as we made it.
        self._made: Recent[str, tuple[int, int]] = Recent(MOST_WATCHED, self.withdraw)

    def __contains__(self, path: str) -> bool:
        """Whether we made a stand-in here, even if a rank has written it since."""
        return path in self._made

    def place(self, path: str, empty: bool) -> None:
        """Make a stand-in. A file that is already there is emptied only with `empty`."""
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
        """Whether the file is a stand-in that no rank has written."""
        with suppress(OSError):
            found = os.lstat(os.path.join(self._changes.root, path))
            return not found.st_size and self._made.get(path) == (found.st_ino, found.st_mtime_ns)
        return False

    def withdraw(self, path: str) -> bool:
        """Remove a stand-in unless a rank has written it. Returns whether it was untouched."""
        if untouched := self.is_one(path):
            with suppress(OSError):
                os.unlink(os.path.join(self._changes.root, path))
        self._made.pop(path, None)
        return untouched

    def withdraw_folder(self, path: str) -> None:
        """Remove a folder, but only if we made it and it is empty."""
        if path in self._changes.lent:
            with suppress(OSError):
                os.rmdir(os.path.join(self._changes.root, path))
                self._changes.lent.remove(path)

    def withdraw_all(self) -> list[str]:
        """Remove all untouched stand-ins and our empty folders. Returns the files' paths."""
        withdrawn = [path for path in list(self._made) if self.withdraw(path)]
        for folder in sorted(self._changes.lent, reverse=True):
            self.withdraw_folder(folder)
        self._changes.lent.clear()
        return withdrawn
