"""What a node's directory holds, and which of it the job owes."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files import globs
from condor_mpi.model.files.manifest import FILE, FOLDER, LINK, MOST_FILES, Entry, OutputRules
from condor_mpi.model.options import RunOptions
from condor_mpi.process import threads

Found = tuple[str, os.stat_result]


def version(found: os.stat_result) -> tuple[int, ...]:
    """Differs once a file has been written to or replaced."""
    if stat.S_ISDIR(found.st_mode):
        return ()
    return found.st_size, found.st_mtime_ns, found.st_ino


class Folder:
    """A node's working directory. `ignored` are paths in it that are never the job's output."""

    def __init__(self, root: str, node: int, ignored: Collection[str], disposable: bool) -> None:
        self.root, self.node, self._ignored = root, node, ignored
        self._disposable = disposable  # a sandbox, whose permissions we may change
        self._inputs: dict[str, tuple[int, ...]] = {}

    def walk(self, top: str = "", deep: bool = True, only: Sequence[str] = ()) -> Iterator[Found]:
        """Everything below `top`, parents first. Links are not followed.

        With the patterns `only`, it leaves out what neither matches one nor may hold a match.
        """
        folders = [top]
        while folders:
            folder = folders.pop()
            try:
                names = sorted(os.listdir(os.path.join(self.root, folder)))
            except OSError:
                if self._disposable and os.path.isdir(os.path.join(self.root, folder)):
                    raise
                continue  # it went away, or is someone else's
            for path in (posixpath.join(folder, name) for name in names):
                threads.check()
                if path in self._ignored or (only and not globs.matches(path, only, or_above=True)):
                    continue
                with suppress(FileNotFoundError):
                    found = self._look(path)
                    yield path, found
                    if deep and stat.S_ISDIR(found.st_mode):
                        folders.append(path)

    def _look(self, path: str, follow: bool = False) -> os.stat_result:
        found = os.stat(os.path.join(self.root, path), follow_symlinks=follow)
        needed = {stat.S_IFDIR: 0o700, stat.S_IFREG: 0o400}.get(stat.S_IFMT(found.st_mode), 0)
        if self._disposable and found.st_mode & needed != needed:
            with suppress(PermissionError):
                os.chmod(os.path.join(self.root, path), found.st_mode | needed)
        return found

    def note_inputs(self) -> None:
        self._inputs = {path: version(found) for path, found in self.walk()}

    def disown(self, path: str, as_of: tuple[int, ...]) -> None:
        """Unless it changes again, this file is not this node's output."""
        self._inputs[path] = as_of

    def changed(self) -> Iterator[Found]:
        for path, found in self.walk():
            if self._inputs.get(path) != version(found):
                yield path, found

    def entry(self, path: str, found: os.stat_result, name: str | None = None) -> Entry | None:
        """None for a socket, pipe or device, which mean nothing elsewhere."""
        kind = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}.get(
            stat.S_IFMT(found.st_mode)
        )
        if kind is None:
            return None
        size, mode = found.st_size if kind == FILE else 0, found.st_mode & 0o777
        entry = Entry(path, name or path, kind, size, mode, int(found.st_mtime), self.node)
        if kind != LINK:
            return entry
        target = os.readlink(whole := os.path.join(self.root, path))
        if f"{target}/".startswith(f"{self.root}/"):  # the sandbox's path means nothing elsewhere
            target = os.path.relpath(target, os.path.dirname(whole))
        return entry._replace(target=target)

    def named(self, path: str, name: str, deep: bool = True) -> list[Entry]:
        """A path that the user named, with all below it. With no `name`, only the contents."""
        top = self.entry(path, self._look(path, follow=True), name)
        below = self.walk("" if path == "." else path, deep) if top and top.kind == FOLDER else ()
        entries = [
            self.entry(inner, found, posixpath.join(name, posixpath.relpath(inner, path)))
            for inner, found in below
        ]
        return [entry for entry in (top if name else None, *entries) if entry]

    def _followed(self, entry: Entry) -> Entry:
        """HTCondor sends the file that a listed link leads to, which may not be listed itself."""
        if entry.kind == LINK and os.path.isfile(os.path.join(self.root, entry.source)):
            found = self._look(entry.source, follow=True)
            return self.entry(entry.source, found, entry.name) or entry
        return entry

    def _asked_back(self, patterns: Sequence[str]) -> Iterator[Found]:
        """A program's own `tmp/` is also the job's /tmp, and counts only if a pattern names it."""
        for folder in self._ignored:
            if any(f"{posixpath.normpath(p)}/".startswith(f"{folder}/") for p in patterns):
                yield from self.walk(folder)

    def owed(self, rules: OutputRules, options: RunOptions) -> tuple[list[Entry], list[str]]:
        """The output, and which of the names and patterns that the user gave found something."""
        entries: list[Entry] = []
        found = []
        for listed in rules.listed or ():
            path = posixpath.normpath(listed)
            name = posixpath.basename(path)
            if rules.keep_paths and not path.startswith(("/", "..")):
                name = path
            elif listed.endswith("/") and os.path.isdir(os.path.join(self.root, path)):
                name = ""
            with suppress(FileNotFoundError, NotADirectoryError):
                entries += map(self._followed, self.named(path, "" if path == "." else name))
                found.append(listed)
        if rules.listed is None or options.output_files:
            covered = {entry.source for entry in entries}
            items = chain(self.changed(), self._asked_back(options.output_files))
            changed = (self.entry(*item) for item in items if item[0] not in covered)
            entries += _matching(list(filter(None, changed)), options.output_files)
        for pattern in options.output_files:
            paths = (*(entry.source for entry in entries), *self._inputs)
            if any(globs.matches(path, [pattern]) for path in paths):
                found.append(pattern)
        if options.exclude:
            entries = [e for e in entries if not globs.matches(e.source, options.exclude)]
        if len(entries) > MOST_FILES:
            raise CondorMpiError(
                f"its {len(entries):,} files are more than the {MOST_FILES:,} that a node can "
                "deliver.",
                next_step="have the job pack them into an archive, or use --exclude.",
            )
        return list({(e.source, e.name): e for e in entries}.values()), found


def _matching(entries: list[Entry], patterns: Sequence[str]) -> list[Entry]:
    return [e for e in entries if globs.matches(e.source, patterns)] if patterns else entries
