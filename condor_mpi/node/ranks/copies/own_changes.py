"""Notice what this node's ranks do to the files in its directory. Every method may block.

A file's watch ends with its first write, so further writes cost nothing. Until the job uses MPI-IO,
only changes to inputs are reported, and new files are only noted in `made`.
"""

from __future__ import annotations

import heapq
import os
import stat
import time
from collections import deque
from collections.abc import Container, Iterator
from contextlib import suppress

from condor_mpi.model import copies
from condor_mpi.model.copies import MOST_WATCHED
from condor_mpi.model.files.manifest import MOST_FILES
from condor_mpi.model.recent import Recent
from condor_mpi.mpi import mpi_io
from condor_mpi.process import inotify

# What we know of a name on this node.
FILLED = "filled"  # its content came from elsewhere, and no rank here has written it
PART = "part"  # its content began elsewhere, and a rank here has written into it
OWN = "own"  # its content began here
BLANK = "blank"  # we made or emptied the file, and no rank has written it

_MOST_EXPLORED = 20_000  # names, each time
_NEW_NAME = inotify.CREATE | inotify.MOVED_TO
_LOST_NAME = inotify.DELETE | inotify.MOVED_FROM
Seen = tuple[str, str]  # a kind of deed, and a path


class OwnChanges:
    def __init__(self, root: str, ignored: Container[str]) -> None:
        self.root, self._ignored, self._began = root, ignored, time.time_ns()
        self.notices = inotify.Inotify(root)
        self.closely = False  # True once the job uses MPI-IO
        self.files: Recent[str, str] = Recent(MOST_WATCHED, self.notices.forget)
        self.lent: set[str] = set()  # folders that we made
        self.joined: set[str] = set()  # files that another node began, and a rank here wrote into
        # The files in which MPI-IO keeps shared file pointers. A rank that ends early leaves them.
        self.pointers: Recent[str, None] = Recent(MOST_WATCHED)
        # What the latest look found. Each lost name comes with the file's new name, which is "" if
        # it is unknown, and None if the file was removed.
        self.made: list[str] = []
        self.lost: list[tuple[str, str | None]] = []
        # Files that are new and still empty. Their first write puts them into `made` again.
        self._empty: Recent[str, None] = Recent(MOST_WATCHED, self.notices.forget)  # and new
        self.busy_looks = 0
        # For each folder below the top, whether a rank here made it.
        self._folders: Recent[str, bool] = Recent(MOST_WATCHED, self.notices.forget)
        for path, is_folder in self._explore("", new=False):
            if not is_folder and len(self.files) < MOST_WATCHED:
                self.expect_write(path, FILLED)

    def lstat(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(os.path.join(self.root, path))
        except OSError:
            return None

    def size(self, path: str) -> int:
        """Return the size of a regular file, or -1 if there is none at this path."""
        found = self.lstat(path)
        return found.st_size if found and stat.S_ISREG(found.st_mode) else -1

    def expect_write(self, path: str, state: str) -> None:
        self.files[path] = state
        self._empty.pop(path, None)
        self.notices.watch(path, inotify.MODIFY | inotify.ONCE)

    def _explore(self, top: str, new: bool) -> Iterator[tuple[str, bool]]:
        """Watch the folders from `top` down. Yields each path, and whether it is a folder.

        Hidden folders and `__pycache__` are skipped, as they are taken to be private to the node.
        """
        events = _NEW_NAME | _LOST_NAME | (inotify.CLOSE_WRITE if self.closely else 0)
        waiting, names_left = deque([top]), _MOST_EXPLORED
        for _ in range(MOST_WATCHED):
            if not waiting:
                return
            name = os.path.basename(folder := waiting.popleft())
            if name.startswith(".") or name == "__pycache__" or folder in self._ignored:
                continue
            self.notices.watch(folder, events)
            if folder:
                self._folders[folder] = self._folders.get(folder, new) and folder not in self.lent
                yield folder, True
            with suppress(OSError), os.scandir(os.path.join(self.root, folder)) as items:
                for _, item in zip(range(names_left), items):
                    path, names_left = os.path.join(folder, item.name), names_left - 1
                    if item.is_dir(follow_symlinks=False):
                        waiting.append(path)
                    elif item.is_file(follow_symlinks=False) and path not in self._ignored:
                        yield path, False
        self.notices.missed = self.notices.missed or bool(waiting)

    def watch_closely(self) -> list[Seen]:
        """Start the close watch for MPI-IO, and return what the ranks have done so far.

        The folders are read afresh, as events may have been dropped.
        """
        self.closely, self.notices.missed = True, False
        lost = [p for p, state in self.files.items() if state == FILLED and not self.lstat(p)]
        folders, made = [], []
        while self._empty:
            self.notices.forget(self._empty.popitem()[0])
        for path, is_folder in self._explore("", new=True):
            if is_folder:
                folders += [(copies.MADE_FOLDER, path)] * self._folders[path]
            elif path not in self.files and (found := self.lstat(path)):
                made += [(found.st_ctime_ns, path)] * (found.st_ctime_ns > self._began)
        newest = [path for _, path in reversed(heapq.nlargest(MOST_WATCHED // 2, made))]
        for path in newest:
            self.expect_write(path, OWN)
        moved = [seen for path in lost for seen in self._lost(path, inotify.MOVED_FROM)]
        return [*moved, *folders, *((copies.WROTE_WHOLE, path) for path in newest)]

    def look(self, events: list[tuple[str, int]]) -> list[Seen]:
        seen: list[Seen] = []
        self.busy_looks += bool(events)
        events = [seen for seen in events if not self._is_ignored(seen[0])]
        self.made, self.lost = [], _lost_names(events)
        for path, event in events:
            if event & inotify.IS_FOLDER:
                seen += self._folder_changed(path, event)
            elif event & _NEW_NAME:
                if event & inotify.MOVED_TO and self.files.get(path) != BLANK:
                    seen += self._lost(path, inotify.DELETE)  # whatever had the name
                seen += self._appeared(path, event)
            elif event & inotify.MODIFY and self._empty.pop(path, True) is None:
                self.made.append(path)
            elif event & inotify.MODIFY:
                seen.append((self._written(path), path))
            elif event & _LOST_NAME:
                seen += self._lost(path, event)
            elif event & inotify.CLOSE_WRITE and path in self.files:
                self.expect_write(path, self.files[path])
        self.made = list(dict.fromkeys(self.made))[-MOST_WATCHED:]
        for path in self.made:
            if path not in self.files and not self.size(path):
                self._empty[path] = None
                self.notices.watch(path, inotify.MODIFY | inotify.ONCE)
        return list(reversed(dict.fromkeys(reversed(seen))))  # of repeats, keep the last

    def _is_ignored(self, path: str) -> bool:
        return path.removesuffix(".tmp") in self._ignored  # HTCondor rewrites some of its own

    def _folder_changed(self, top: str, event: int) -> list[Seen]:
        if event & _LOST_NAME:
            self.notices.forget(top)
            return [(copies.REMOVED_FOLDER, top)] * self._folders.pop(top, False)
        seen: list[Seen] = []
        for path, is_folder in self._explore(top, new=True) if event & _NEW_NAME else ():
            if is_folder:
                seen += [(copies.MADE_FOLDER, path)] * self._folders[path]
            elif self.files.get(path) != BLANK:
                seen += self._appeared(path, inotify.MOVED_TO)
        return seen

    def forget(self, path: str) -> None:
        self.notices.forget(path)
        self.files.pop(path, None)
        self.joined.discard(path)

    def _lost(self, path: str, event: int) -> list[Seen]:
        self.joined.discard(path)
        state = self.files.get(path)
        if state == BLANK and not self.lstat(path):
            del self.files[path]
        elif state not in (BLANK, None) and self.closely:
            self.forget(path)
            return [(copies.UNLINKED if event & inotify.DELETE else copies.MOVED, path)]
        return []

    def _appeared(self, path: str, event: int) -> list[Seen]:
        if opened := mpi_io.file_opened_by_ompio(path):
            return [(copies.OMPIO_OTHER if opened[1] else copies.OMPIO_FIRST, opened[0])]
        if file := mpi_io.file_of_shared_pointer(path):
            self.pointers[path] = None
            return [(copies.APPENDED if self.size(file) > 0 else copies.SHARED_POINTER, file)]
        state = self.files.get(path)
        self.made += [path] * (not self.closely)
        if not (self.closely or state == FILLED):
            return []
        if state == BLANK and event & inotify.CREATE:
            return []  # our own doing; a rank's write is an event of its own
        if self.size(path) < 0 and self.lstat(path):
            return []  # a link, a pipe or the like
        self.files[path] = OWN
        return [(copies.WROTE_WHOLE, path)]

    def _written(self, path: str) -> str:
        """Update the state of a file that a rank has written, and return the kind of deed."""
        state = self.files.get(path)
        if not (self.closely and self.size(path)):
            self.files[path] = OWN
            self.joined.discard(path)
            return copies.EMPTIED if self.closely and state != BLANK else copies.WROTE_WHOLE
        if state == OWN:
            return copies.WROTE_MORE
        if state == BLANK and len(self.joined) < MOST_FILES:
            self.joined.add(path)
        self.files[path] = PART
        return copies.WROTE_PART


def _lost_names(events: list[tuple[str, int]]) -> list[tuple[str, str | None]]:
    """Return (old name, new name) for each name that these events removed, as in `lost`.

    A rename may replace a file, so its target is listed as removed, just before the rename itself.
    A folder's name ends in `/`.
    """
    lost: list[tuple[str, str | None]] = []
    for (path, event), (_, before) in zip(events, [("", 0), *events]):
        if event & inotify.IS_FOLDER:
            lost += [(f"{path}/", "")] * bool(event & inotify.MOVED_FROM)
        elif event & _LOST_NAME:
            lost.append((path, None if event & inotify.DELETE else ""))
        elif event & inotify.MOVED_TO:
            renamed = [(lost.pop()[0], path)] if before == inotify.MOVED_FROM else []
            lost += [(path, None), *renamed]
    return lost
