"""Look at files on the access point with few round trips, and find where links lead."""

from __future__ import annotations

import posixpath
import stat
from collections.abc import Collection
from contextlib import suppress

from condor_mpi.model.files.file_system import FileSystem, Stat
from condor_mpi.model.files.paths import parents, split
from condor_mpi.transfer import whole_files

_MOST_LINKS = 40
# Links such as /dev/stdout lead through this folder, which means another place to each process.
OWN_PROCESS = "/proc/self"


class View:
    """A look at files that remembers every answer, so it suits only one short piece of work."""

    def __init__(self, files: FileSystem) -> None:
        self._files = files
        self._stats: dict[str, Stat | None] = {}
        self._names: dict[str, set[str]] = {}
        self._real: dict[str, str] = {}

    def stat(self, path: str) -> Stat | None:
        if path not in self._stats:
            found = None
            with suppress(PermissionError):
                found = whole_files.stat_or_none(self._files, path)
            self._stats[path] = found
        return self._stats[path]

    def has(self, path: str) -> bool:
        """Whether its folder lists the path. One listing saves asking for each file."""
        folder, name = split(path)
        if folder not in self._names:
            self._names[folder] = whole_files.names_in(self._files, folder)
        return name in self._names[folder]

    def find(self, path: str) -> Stat | None:
        """Like `stat`, but it asks for the path only if the listing leaves a doubt."""
        may_be_hidden = not self._files.lists_dangling_links
        if self.has(path) or (may_be_hidden and self.stat(posixpath.join(split(path)[0], "."))):
            return self.stat(path)
        return None

    def real(self, path: str) -> str:
        """The absolute path, with every link followed. In a loop, it ends at one of the links."""
        if path not in self._real:
            reached, followed = "/", 0
            ahead = posixpath.join(self._files.root, path).split("/")[::-1]
            while ahead:
                step = posixpath.normpath(posixpath.join(reached, ahead.pop()))
                found = None if OWN_PROCESS in (step, *parents(step)) else self.stat(step)
                if found and stat.S_ISLNK(found.mode) and (followed := followed + 1) < _MOST_LINKS:
                    target = self._files.readlink(step)
                    ahead += target.split("/")[::-1]
                    step = "/" if target.startswith("/") else reached
                reached = step
            self._real[path] = reached
        return self._real[path]

    def place(self, path: str) -> str:
        """Like `real`, but the last name is not followed."""
        folder, name = posixpath.split(path)
        return posixpath.normpath(posixpath.join(self.real(folder), name))


class Inputs:
    """Tells which paths a restart would send as inputs: `paths`, and everything below them."""

    def __init__(self, files: FileSystem, paths: Collection[str]) -> None:
        self._view = view = View(files)
        self._places = {place for path in paths for place in (view.place(path), view.real(path))}
        self._last_names = {split(place)[1] for place in self._places} | {"", ".", ".."}
        self._folders: dict[str, bool] = {}  # whether they are covered

    def cover(self, path: str) -> bool:
        if not self._places:
            return False
        folder, name = split(path)
        if name in self._last_names:
            return self._holds(self._view.place(path))
        if folder not in self._folders:
            self._folders[folder] = self._holds(self._view.real(folder))
        return self._folders[folder]

    def _holds(self, place: str) -> bool:
        return not self._places.isdisjoint((place, *parents(place)))
