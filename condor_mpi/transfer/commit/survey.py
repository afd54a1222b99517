"""Look at what the job's directory holds, before output is named."""

from __future__ import annotations

import os
import posixpath
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from condor_mpi.model.files import globs
from condor_mpi.model.files.commit_rules import Survey
from condor_mpi.model.files.entries import gather
from condor_mpi.model.files.file_system import FileSystem, Stat
from condor_mpi.model.files.manifest import FILE, FOLDER, LINK, Entry
from condor_mpi.model.files.naming import folders_of
from condor_mpi.model.files.paths import parents, split
from condor_mpi.model.values import shown
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.commit.view import OWN_PROCESS, View

_KINDS = {stat.S_IFREG: "a file", stat.S_IFDIR: "a folder", stat.S_IFLNK: "a link"}


def survey(
    files: FileSystem, entries: Sequence[Entry], checkpoint: Sequence[str], others: Sequence[str]
) -> Survey:
    """Find what in the job's directory affects the names of these entries.

    A read-only file normally stays. But one that matches the `checkpoint` patterns may be read-only
    only because we have protected it. `others` are the folders of any other files with which the
    entries must not collide.
    """
    return _Surveyor(files, checkpoint).survey(entries, others)


class _Surveyor:
    def __init__(self, files: FileSystem, checkpoint: Sequence[str]) -> None:
        self._files, self._view, self._checkpoint = files, View(files), checkpoint
        self._in_the_way: dict[str, str] = {}
        self._trouble = ""
        self._folders: list[str] = []  # those of the output that can be reached, parents first
        self._folder_links: dict[str, str] = {}  # the links among them, and where they lead
        self._file_links: dict[str, str] = {}  # the links to write through, and where they lead
        self._open: dict[str, bool] = {}  # whether we may create a file in a folder

    def survey(self, entries: Sequence[Entry], others: Sequence[str]) -> Survey:
        for path in sorted(folders_of(entries)):
            if self._is_reachable(path):
                self._look_at_folder(path)
        if self._in_the_way:
            entries = gather(entry for entry in entries if self._is_reachable(f"{entry.name}/."))
        dangling = _dangling(self._view, entries)
        for entry in entries:
            if entry.kind != FOLDER and (found := self._view.find(entry.name)):
                self._look_at_file(entry, found, entry.name in dangling)
        links = {link: self._name_of(real) for link, real in self._file_links.items()}
        return Survey(self._in_the_way, links, dangling, self._trouble, self._aliases(others))

    def _is_reachable(self, path: str) -> bool:
        return not self._in_the_way or self._in_the_way.keys().isdisjoint(parents(path))

    def _name_of(self, real: str) -> str:
        """An absolute path, made relative if it lies in the job's directory."""
        top = self._view.real("")
        return "" if real == top else real.removeprefix(f"{top}/")

    @contextmanager
    def _following(self, link: str) -> Iterator[None]:
        """An error in the block ends it, and the link is noted as in the way."""
        try:
            yield
        except ConnectionError:
            raise
        except OSError as error:
            why = whole_files.describe(error)
            self._in_the_way[link] = f"a link that cannot be followed ({why})"
            self._trouble = self._trouble or f"{shown(link)} cannot be followed: {why}"

    def _look_at_folder(self, path: str) -> None:
        found = self._view.find(path)
        if found and stat.S_ISLNK(found.mode):
            with self._following(path):
                target = self._view.stat(real := self._view.real(path))
                if target and stat.S_ISDIR(target.mode):
                    self._folder_links[path] = real
                else:
                    self._in_the_way[path] = "a link that leads to no folder"
        elif found and not stat.S_ISDIR(found.mode):
            self._in_the_way[path] = _kind_of(found)
        if path not in self._in_the_way:
            self._folders.append(path)

    def _look_at_file(self, entry: Entry, found: Stat, dangles: bool) -> None:
        name = entry.name
        if not stat.S_ISLNK(found.mode):
            if what := _kind_of(found) if dangles else self._what_must_stay(found, entry):
                self._in_the_way[name] = what
        elif entry.kind == FILE and not entry.renewed:
            with self._following(name):
                target = self._view.stat(real := self._view.real(name))
                if target and stat.S_ISLNK(target.mode) and not real.startswith(OWN_PROCESS):
                    self._in_the_way[name] = "a loop of links"
                elif what := self._what_cannot_be_written(real, entry):
                    self._in_the_way[name] = f"a link to {what} ({shown(self._name_of(real))})"
                else:
                    self._file_links[name] = real

    def _what_must_stay(self, found: Stat, entry: Entry) -> str:
        """Words for what was `found`, if the entry must not replace it."""
        if not stat.S_ISREG(found.mode):
            return _kind_of(found)
        # A program that writes read-only files removes the older one first.
        remade = entry.renewed or entry.kind == LINK or not entry.mode & 0o200 or entry.base
        is_protected = found.links > 1 and globs.matches(entry.source, self._checkpoint)
        return "" if found.mode & 0o200 or remade or is_protected else "a read-only file"

    def _what_cannot_be_written(self, real: str, entry: Entry) -> str:
        """Words for the target of the entry's link, if the entry cannot be written there."""
        if real == os.devnull:
            return ""
        if (target := self._view.stat(real)) and (what := self._what_must_stay(target, entry)):
            return what
        folder = posixpath.dirname(real)
        # If the link's own folder is closed too, another name would gain nothing.
        if self._is_open(folder) or not self._is_open(posixpath.dirname(entry.name)):
            return ""
        if self._view.stat(folder):
            return "a file in a folder that we may not write to"
        return "" if folder in self._places.values() else "a file in a missing folder"

    def _is_open(self, folder: str) -> bool:
        if folder not in self._open:
            self._open[folder] = whole_files.may_create_in(self._files, folder)
        return self._open[folder]

    @cached_property
    def _places(self) -> dict[str, str]:
        """The absolute path of each folder of the output, with every link followed."""
        places = {"": self._view.real(""), "/": "/"}
        for path in self._folders:
            above, name = split(path)
            plain = posixpath.normpath(posixpath.join(places[above], name))
            places[path] = self._folder_links.get(path, plain)
        return places

    def _aliases(self, others: Sequence[str]) -> dict[str, str]:
        """The folders that have several names, through links or paths such as `../job`."""
        unknown = set(others).difference(self._folders, [""])
        if not (
            self._folder_links or unknown or any(f.startswith(("/", "..")) for f in self._folders)
        ):
            return {}
        places = dict(self._places)
        places.update(
            (self._name_of(f), f) for f in map(posixpath.dirname, self._file_links.values())
        )
        for folder in unknown:
            try:
                places[folder] = self._view.real(folder)
            except ConnectionError:
                raise
            except OSError:  # no file of ours can get there either
                continue
        uses = Counter(places.values())
        return {folder: place for folder, place in places.items() if uses[place] > 1}


def _kind_of(found: Stat) -> str:
    return _KINDS.get(stat.S_IFMT(found.mode), "a device, pipe or socket")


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
