"""Notice what this node's ranks do to the files in its directory. Every method may block.

A file's watch ends with its first write, so further writes cost nothing. Until the job uses
MPI-IO, only changes to inputs are worth telling.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress

from condor_mpi.model import copies
from condor_mpi.mpi import mpi_io
from condor_mpi.process import inotify

MOST_FILES = 2000  # of each sort. All jobs of one account share the kernel's limit on watches.
_NEW_NAME = inotify.CREATE | inotify.MOVED_TO
_LOST_NAME = inotify.DELETE | inotify.MOVED_FROM
Seen = tuple[str, str]  # a kind of deed, and a path


class OwnChanges:
    def __init__(self, root: str, ignored: Collection[str]) -> None:
        self.root, self._ignored = root, ignored
        self.notices = inotify.Inotify(root)
        self.closely = False  # as for a job that uses MPI-IO
        self.own: set[str] = set()  # files whose content began on this node
        self.blank: set[str] = set()  # files that we made or emptied, and no rank has written
        self.lent: set[str] = set()  # folders that we made
        self.pointers: set[str] = set()  # ROMIO's files, which it removes only if it gets that far
        self._filled: set[str] = set()  # names that have had content here
        self._folders: list[str] = []
        self._untold: deque[str] = deque(maxlen=MOST_FILES)
        for path in self._explore(""):
            if len(self._filled) < MOST_FILES:
                self.expect_write(path)

    def size(self, path: str) -> int:
        """It is -1 where there is no such file."""
        try:
            return os.lstat(os.path.join(self.root, path)).st_size
        except OSError:
            return -1

    def expect_write(self, path: str) -> None:
        self._filled.add(path)
        self.notices.watch(path, inotify.MODIFY | inotify.ONCE)

    def _watch_folder(self, path: str) -> None:
        closely = _LOST_NAME | inotify.CLOSE_WRITE
        self.notices.watch(path, _NEW_NAME | (closely if self.closely else 0))

    def _explore(self, top: str) -> Iterator[str]:
        """Watch the folders from `top` down, and yield their files. Caches are a node's own."""
        waiting = deque([top])
        while waiting and len(self._folders) < MOST_FILES:
            name = os.path.basename(folder := waiting.popleft())
            if name.startswith(".") or name == "__pycache__" or folder in self._ignored:
                continue
            self._folders.append(folder)
            self._watch_folder(folder)
            with suppress(OSError), os.scandir(os.path.join(self.root, folder)) as items:
                for item in items:
                    path = os.path.join(folder, item.name)
                    if item.is_dir(follow_symlinks=False):
                        waiting.append(path)
                    elif item.is_file(follow_symlinks=False) and path not in self._ignored:
                        yield path

    def watch_closely(self) -> list[Seen]:
        """Returns the files that were made before."""
        self.closely = True
        for folder in self._folders:
            self._watch_folder(folder)
        made = [path for path in dict.fromkeys(self._untold) if self._is_file(path)]
        self._filled.update(made)
        self.own.update(made)
        return [(copies.WROTE_WHOLE, path) for path in made]

    def _is_file(self, path: str) -> bool:
        whole = os.path.join(self.root, path)
        return os.path.isfile(whole) and not os.path.islink(whole)

    def look(self) -> list[Seen]:
        seen: list[Seen] = []
        for path, event in self.notices.events():
            if event & inotify.IS_FOLDER:
                known = len(self._folders)
                for inner in self._explore(path) if event & _NEW_NAME else ():
                    seen += self._appeared(inner, inotify.MOVED_TO)
                new = self._folders[known:]
                seen += [(copies.MADE_FOLDER, name) for name in new if name not in self.lent]
            elif path.removesuffix(".tmp") in self._ignored:  # HTCondor rewrites some of its own
                continue
            elif event & _NEW_NAME:
                seen += self._appeared(path, event)
            elif event & inotify.MODIFY:
                seen.append((self._written(path), path))
            elif event & _LOST_NAME and path in self.own:
                self.own.remove(path)
                seen.append((copies.REMOVED, path))
            elif event & inotify.CLOSE_WRITE and self.notices.count() < 3 * MOST_FILES:
                self.notices.watch(path, inotify.MODIFY | inotify.ONCE)
        return list(dict.fromkeys(seen))

    def _appeared(self, path: str, event: int) -> list[Seen]:
        if opened := mpi_io.file_opened_by_ompio(path):
            return [(copies.OMPIO_OTHER if opened[1] else copies.OMPIO_FIRST, opened[0])]
        if file := mpi_io.file_of_shared_pointer(path):
            self.pointers.add(path)
            return [(copies.APPENDED if self.size(file) > 0 else copies.SHARED_POINTER, file)]
        if path in self.blank and self.size(path) == 0:
            return []
        again = path in self._filled and path not in self.blank
        if not (self.closely or again):
            self._untold.append(path)
            return []
        if self.size(path) >= 0 and not self._is_file(path):
            return []
        self.blank.discard(path)
        self._filled.add(path)
        self.own.add(path)
        emptied = again and self.closely and event & inotify.CREATE
        return [(copies.EMPTIED if emptied else copies.WROTE_WHOLE, path)]

    def _written(self, path: str) -> str:
        was_blank = path in self.blank
        self.blank.discard(path)
        if self.closely and self.size(path):
            return copies.WROTE_MORE if path in self.own else copies.WROTE_PART
        self.own.add(path)
        return copies.EMPTIED if self.closely and not was_blank else copies.WROTE_WHOLE
