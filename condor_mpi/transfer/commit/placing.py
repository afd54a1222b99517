"""The commit: give staged output its names. It can be cut short at any step, and be repeated."""

from __future__ import annotations

import errno
import posixpath
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from condor_mpi.model.files import commit_rules as rules
from condor_mpi.model.files import globs
from condor_mpi.model.files.commit_rules import Committed, Plan
from condor_mpi.model.files.entries import gather, in_order
from condor_mpi.model.files.file_system import FileSystem, Stat
from condor_mpi.model.files.manifest import FILE, FOLDER, LINK, Entry
from condor_mpi.model.files.paths import RecordPaths, parents, split
from condor_mpi.model.hints import Callable
from condor_mpi.model.values import shown
from condor_mpi.process import threads
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.commit import replaced, staging
from condor_mpi.transfer.commit.view import Inputs, View

_PEEK = 1 << 16
_PART = re.compile(r"(?s)(.*)\.node-\d+")


class Commit:
    def __init__(self, files: FileSystem, paths: RecordPaths, plan: Plan, done: Committed) -> None:
        self._files, self._paths, self._plan, self._done = files, paths, plan, done
        self._moved: dict[str, str] = {}  # the folders that were renamed whole, and from where
        self._failure: OSError | None = None

    @cached_property
    def _view(self) -> View:
        """Listings of the job's directory, used only for folders that were renamed whole."""
        return View(self._files)

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(self._files, self._plan.inputs)

    @cached_property
    def _holding_renamed(self) -> set[str]:
        """The staged folders that hold a file which is not to go along with them."""
        folders = {e.staged: e.name for e in self._plan.entries if e.kind == FOLDER}

        def goes_along(entry: Entry) -> bool:
            above, folder = split(entry.staged)[0], split(entry.name)[0]
            return entry.staged.endswith(f"/{entry.name}") and folders.get(above, folder) == folder

        renamed = [entry.staged for entry in self._plan.entries if not goes_along(entry)]
        return {folder for path in (*renamed, *self._plan.left) for folder in parents(path)}

    def run(self) -> None:
        """Does all that it can, and then raises the OSError of a file that it could not place."""
        done = self._done
        entries = in_order(gather(e for e in self._plan.entries if not e.shares), lambda e: e.name)
        folders = [entry for entry in entries if entry.kind == FOLDER]
        self._unlock(folders)
        left = (e for e in entries if e.name not in done.placed and e.name not in done.waiting)
        # Names that are free come first, as comparing files takes time that may run out.
        singly = (entry for entry in left if not self._has_arrived_with_folder(entry))
        for entry in gather(entry for entry in singly if not self._try(self._arrive, entry)):
            self._try(self._compare, entry)
        if self._plan.final:
            self._remove_stale_parts(entries)
        self._finish([folder for folder in folders if folder.name in done.folders])
        placed = (e for e in entries if e.name in done.placed and not self._came_along(e))
        staging.prune(
            self._files, self._paths, (e.staged + "/" * (e.kind == FOLDER) for e in placed)
        )
        if self._failure:
            raise self._failure

    def _try(self, step: Callable[[Entry], bool], entry: Entry) -> bool:
        """Run a step on an entry, and keep any error for the end.

        Returns False if the entry is left for the next step.
        """
        threads.check()
        self._done.step()
        try:
            if not step(entry):
                return False
            if entry.name not in self._done.waiting:
                self._done.placed.add(entry.name)
        except ConnectionError:
            raise
        except OSError as error:
            why = f"{whole_files.describe(error)} ({shown(entry.name)})"
            self._failure = self._failure or OSError(error.errno, why)
        return True

    def _came_along(self, entry: Entry) -> bool:
        """Whether the entry was inside a folder that was renamed whole."""
        for folder in parents(entry.name) if self._moved else ():
            if folder in self._moved:
                return entry.staged == self._moved[folder] + entry.name[len(folder) :]
        return False

    def _has_arrived_with_folder(self, entry: Entry) -> bool:
        """Whether the entry got its name with its folder. If so, it is noted as placed.

        Someone may have deleted the file from the run record, so the folder must also list it.
        """
        if entry.kind != FOLDER and self._came_along(entry) and self._view.has(entry.name):
            self._done.placed.add(entry.name)
            return True
        return False

    def _decide(self, entry: Entry, found: str) -> str:
        is_input = not self._plan.final and self._inputs.cover(entry.name)
        action = rules.decide(entry, found, self._plan, is_input)
        if action == rules.WAIT:
            self._done.waiting.add(entry.name)
        return action

    def _arrive(self, entry: Entry) -> bool:
        """Give the entry its name if that is free. Returns False if `_compare` must decide."""
        files = self._files
        if entry.kind == FOLDER:
            return self._make_folder(entry)
        if self._came_along(entry):
            return self._was_placed(entry)
        if not self._plan.final and self._inputs.cover(entry.name):
            return False
        try:
            return self._take_free_name(entry)
        except FileNotFoundError:
            if not whole_files.stat_or_none(files, entry.staged):
                return self._was_placed(entry)
            whole_files.make_folder(files, posixpath.dirname(entry.name) or ".")
            return self._take_free_name(entry)

    def _was_placed(self, entry: Entry) -> bool:
        if not staging.is_delivered(self._files, entry):
            raise OSError(errno.ENOENT, "Its staged copy has gone")
        return True

    def _take_free_name(self, entry: Entry) -> bool:
        """Give the staged file its name. Returns False if the name is taken.

        This makes a link. Unlike a rename, that never replaces what another job has just delivered.
        """
        try:
            if entry.kind == LINK:
                self._files.symlink(entry.target, entry.name)
            else:
                self._files.link(entry.staged, entry.name)
        except FileExistsError:
            return False
        except (FileNotFoundError, ConnectionError):
            raise
        except OSError:  # not every file system has hard links
            if whole_files.stat_or_none(self._files, entry.name):
                return False
            self._rename(entry)
            return True
        self._drop(entry)
        return True

    def _drop(self, entry: Entry) -> None:
        with suppress(FileNotFoundError):
            self._files.unlink(entry.staged)

    def _rename(self, entry: Entry) -> None:
        try:
            self._files.rename(entry.staged, entry.name)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            replaced.copy(self._files, self._paths, entry.staged, entry.name)
            self._drop(entry)

    def _make_folder(self, entry: Entry) -> bool:
        files, name = self._files, entry.name
        if not self._came_along(entry):
            if whole_files.stat_or_none(files, name):
                return True  # one that the user made keeps its own mode and time
            if self._decide(entry, rules.NOTHING) == rules.WAIT:
                return True
            try:
                if not entry.staged.endswith(f"/{name}") or entry.staged in self._holding_renamed:
                    raise FileNotFoundError
                files.rename(entry.staged, name)
                self._moved[name] = entry.staged
            except ConnectionError:
                raise
            except OSError:  # then its files go one by one
                whole_files.make_folder(files, name, entry.mode | 0o700)
        self._done.folders.add(name)
        return True

    def _compare(self, entry: Entry) -> bool:
        """Apply the commit's rules to an entry whose name may be taken.

        It starts again if someone else has changed the file of that name meanwhile.
        """
        files, name = self._files, entry.name
        if not whole_files.stat_or_none(files, entry.staged):
            return self._was_placed(entry)
        while True:
            old = whole_files.stat_or_none(files, name)
            if old and not (stat.S_ISREG(old.mode) or stat.S_ISLNK(old.mode)):
                self._done.waiting.add(name)  # a folder has appeared there since the names were set
                return True
            action = self._decide(entry, self._what_is(old, entry) if old else rules.NOTHING)
            if action == rules.WAIT:
                return True
            if whole_files.stat_or_none(files, name) != old:
                continue
            if old and action == rules.STAY and self._is_checkpoints_file(entry, old):
                self._rename(entry)
                self._drop(entry)  # a rename onto the very same file leaves both names
                return True
            if old and action == rules.STAY:
                self._touch(entry, old)
                return True
            if old and self._replace(entry, old, action):
                return True
            whole_files.make_folder(files, posixpath.dirname(name) or ".")
            if self._take_free_name(entry):
                return True

    def _is_checkpoints_file(self, entry: Entry, old: Stat) -> bool:
        """Whether a final result's name is still a read-only link into a checkpoint."""
        is_written = self._plan.final and entry.kind == FILE and entry.copies > 0
        is_linked = old.links > 1 and not old.mode & 0o222
        return is_written and is_linked and globs.matches(entry.source, self._plan.checkpoint)

    def _what_is(self, old: Stat, entry: Entry) -> str:
        files, name = self._files, entry.name
        if entry.kind == LINK or stat.S_ISLNK(old.mode):
            same = stat.S_ISLNK(old.mode) and files.readlink(name) == entry.target
            return rules.SAME if same else rules.OTHER
        if self._plan.final and self._plan.overwrite and not (entry.keep or entry.displaces):
            return rules.OTHER
        with suppress(PermissionError):
            alike = old.size == entry.size and self._start(name) == self._start(entry.staged)
            if alike or (entry.base and self._plan.final and not entry.keep):
                checksum = whole_files.checksum(files, name)
                if alike and checksum == (
                    entry.sha256 or whole_files.checksum(files, entry.staged)
                ):
                    return rules.SAME
                return rules.BASE if checksum == entry.base else rules.OTHER
        return rules.OTHER

    def _start(self, path: str) -> bytes:
        with whole_files.closing(self._files.open(path, "r")) as file:
            return file.read(_PEEK)

    def _touch(self, entry: Entry, old: Stat) -> None:
        """Drop the staged file, and keep the one in place. That may get a new time and mode."""
        if entry.kind == FILE and entry.copies and self._plan.final:
            with suppress(PermissionError):
                self._files.utime(entry.name, entry.mtime)
                if (mode := rules.mode_after(entry, old.mode)) != old.mode & 0o777:
                    self._files.chmod(entry.name, mode)
        self._drop(entry)

    def _replace(self, entry: Entry, old: Stat, action: str) -> bool:
        """Put the entry in place of the `old` file. Returns False if it has only freed the name."""
        files, paths, vacate = self._files, self._paths, not entry.base
        if entry.kind == FILE and stat.S_ISREG(old.mode):
            with suppress(PermissionError):
                if action == rules.REPLACE:  # or a power cut could lose both versions
                    with whole_files.closing(files.open(entry.staged, "r")) as file:
                        file.sync()
                mode = rules.mode_after(entry, old.mode)
                if self._plan.final and mode != entry.mode:
                    files.chmod(entry.staged, mode)
        is_linked = old.links > 1 and not globs.matches(entry.source, self._plan.checkpoint)
        if action == rules.REPLACE and entry.base and not entry.renewed and is_linked:
            self._done.notes.append(f"other hard links to {shown(entry.name)} keep its old bytes.")
        if action == rules.DISPLACE:
            replaced.set_aside(files, paths, entry.name, entry.displaces, vacate)
        elif action == rules.KEEP:
            self._done.notes += filter(None, [replaced.keep(files, paths, entry.name, vacate)])
        if vacate and action != rules.REPLACE:
            return False
        self._rename(entry)
        return True

    def _remove_stale_parts(self, entries: Sequence[Entry]) -> None:
        """Set aside an earlier job's `NAME.node-N`, which would pass for a part of our `NAME`."""
        written = (e.name for e in entries if e.kind == FILE and e.name in self._done.placed)
        wholes = {}  # maps each `NAME.node-N` to its `NAME`
        for folder in {split(name)[0] for name in written} - self._done.folders:
            for name in whole_files.names_in(self._files, folder):
                path = posixpath.join(folder, name)
                if (whose := _PART.fullmatch(name)) and path not in self._plan.arrived:
                    wholes[path] = posixpath.join(folder, whose[1])
        named, own_since = {*wholes, *wholes.values()}, self._plan.own_since
        ours = {e.name: e for e in self._plan.entries if e.name in named} if named else {}
        for path, whole in wholes.items():
            if path in ours or whole not in self._done.placed or ours[whole].kind != FILE:
                continue
            if self._inputs.cover(path):
                note = f"warning: {shown(path)} is from an earlier job, and stays as an input."
                self._done.notes.append(note)
            elif stat.S_ISREG((old := self._files.stat(path)).mode) and old.mtime < own_since:
                note = replaced.keep(self._files, self._paths, path, vacate=True)
                self._done.notes += filter(None, [note])

    def _unlock(self, folders: list[Entry]) -> None:
        """Make the folders writable that an earlier delivery left read-only."""
        for entry in folders:
            if entry.mode & 0o700 != 0o700:
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    mode = self._files.stat(entry.name).mode
                    if stat.S_ISDIR(mode) and mode & 0o777 in (entry.mode, entry.mode | 0o700):
                        self._done.folders.add(entry.name)
                        self._files.chmod(entry.name, stat.S_IMODE(mode) | 0o700)

    def _finish(self, folders: list[Entry]) -> None:
        for entry in reversed(folders):
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if stat.S_ISDIR((found := self._files.stat(entry.name)).mode):
                    self._files.utime(entry.name, entry.mtime)
                    self._files.chmod(entry.name, entry.mode | found.mode & stat.S_ISGID)
