"""Look at what the job's directory holds, before output is named."""

from __future__ import annotations

import posixpath
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress

from condor_mpi.model.files import globs
from condor_mpi.model.files.commit_rules import Survey
from condor_mpi.model.files.entries import gather
from condor_mpi.model.files.file_system import FileSystem, Stat
from condor_mpi.model.files.manifest import FILE, FOLDER, LINK, Entry
from condor_mpi.model.files.naming import folders_of
from condor_mpi.model.files.paths import parents, split
from condor_mpi.model.values import shown
from condor_mpi.transfer import whole_files

_MOST_LINKS = 40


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
        """The absolute path, with every link followed."""
        if path not in self._real:
            reached, followed = "/", 0
            ahead = posixpath.join(self._files.root, path).split("/")[::-1]
            while ahead:
                step = posixpath.normpath(posixpath.join(reached, ahead.pop()))
                found = self.stat(step)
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


def survey(files: FileSystem, entries: Sequence[Entry], checkpoint: Sequence[str]) -> Survey:
    """Find what in the job's directory affects the names of these entries.

    A read-only file normally stays. But one that matches the `checkpoint` patterns may be read-only
    only because we have protected it.
    """
    view, links, troubles = View(files), {}, []
    no_folders: set[str] = set()

    def is_reachable(path: str) -> bool:
        return not (no_folders and no_folders.intersection(parents(path)))

    def follow(link: str) -> tuple[str, Stat | None]:
        """Where a link leads, and what is there. The path is empty if that cannot be found out."""
        try:
            return (real := view.real(link)), view.stat(real)
        except ConnectionError:
            raise
        except OSError as error:
            troubles.append(f"{shown(link)} cannot be followed: {whole_files.describe(error)}")
            return "", None

    for path in sorted(folders_of(entries)):
        found = view.find(path) if is_reachable(path) else None
        if found and not _is(stat.S_IFDIR, follow(path)[1] if _is(stat.S_IFLNK, found) else found):
            no_folders.add(path)
    blocked = sorted(no_folders)
    if no_folders:
        entries = gather(entry for entry in entries if is_reachable(f"{entry.name}/."))
    dangling = _dangling(view, entries)
    for entry in entries:
        name = entry.name
        if entry.kind == FOLDER or not (found := view.find(name)):
            continue
        if stat.S_ISLNK(found.mode) and entry.kind == FILE and not entry.renewed:
            real, target = follow(name)
            if not real:
                blocked.append(name)
                continue
            name = links[entry.name] = real.removeprefix(f"{view.real('')}/")
            found = target or found
        if _must_stay(
            found, entry, entry.name in dangling, globs.matches(entry.source, checkpoint)
        ):
            blocked.append(name)
    return Survey(blocked, links, dangling, troubles[0] if troubles else "")


def _is(kind: int, found: Stat | None) -> bool:
    return found is not None and stat.S_IFMT(found.mode) == kind


def _must_stay(found: Stat, entry: Entry, dangles: bool, is_checkpoint: bool) -> bool:
    """Whether what was `found` under the entry's name must not be replaced."""
    if stat.S_ISLNK(found.mode):
        return False
    if not stat.S_ISREG(found.mode) or dangles:
        return True
    # A program can remove a read-only file and make a new one, as one that writes such files does.
    remade = entry.renewed or entry.kind == LINK or not entry.mode & 0o200 or entry.base
    return not (found.mode & 0o200 or remade or (is_checkpoint and found.links > 1))


def _dangling(view: View, entries: Sequence[Entry]) -> set[str]:
    """The names of the new links that will lead to nothing once all entries have arrived."""
    links = [entry for entry in entries if entry.kind == LINK]
    coming = {view.place(entry.name) for entry in entries} if links else set()
    coming.update(path for place in list(coming) for path in parents(place))
    new_links = {view.place(link.name) for link in links}

    def leads_somewhere(link: Entry) -> bool:
        try:
            target = view.real(posixpath.join(posixpath.dirname(link.name), link.target))
            through_new = not new_links.isdisjoint(parents(target))
            return target in coming or through_new or view.stat(target) is not None
        except ConnectionError:
            raise
        except OSError:  # a link may hold any text
            return False

    return {link.name for link in links if not leads_somewhere(link)}
