"""What a node's directory holds, and which of it is output that the node must deliver."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from condor_mpi.model.files import globs
from condor_mpi.model.files.entries import gather
from condor_mpi.model.files.manifest import FILE, FOLDER, LINK, MOST_FILES, Entry, OutputRules
from condor_mpi.model.hints import Callable
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import shown
from condor_mpi.process import core_dumps, threads
from condor_mpi.transfer import changes, truncation

Found = tuple[str, os.stat_result]
NO_VERSION = (-1,)  # matches no file, so a file that is disowned as of this is always output
_LATEST = (1 << 31) - 1  # chirp would turn a later time into one before 1970
_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}


def version(found: os.stat_result) -> tuple[int, ...]:
    """A value that changes once a file has been written to or replaced."""
    if stat.S_ISDIR(found.st_mode):
        return ()
    return found.st_size, found.st_mtime_ns, found.st_ino, found.st_mode, found.st_ctime_ns


class Folder:
    """A node's working directory. `ignored` are paths in it that are never the job's output."""

    def __init__(self, root: str, node: int, ignored: Collection[str], disposable: bool) -> None:
        self.root, self.node, self._ignored = root, node, ignored
        self._disposable = disposable  # a sandbox, whose permissions we may change
        self._inputs: dict[str, tuple[int, ...]] = {}
        self._unreadable: dict[str, str] = {}
        self.usual_mode = 0o644  # of a new file
        self.sent: dict[str, changes.Sent] = {}
        self.marked: set[str] = set()  # the inputs that have a mark; see `truncation`
        self.restored: set[str] = set()  # from a checkpoint, and unlike what was sent
        self.left_out: list[str] = []  # each path that the latest `owed` left out, and why

    def walk(self, top: str = "", deep: bool = True, only: Sequence[str] = ()) -> Iterator[Found]:
        """Everything below `top`, parents first. Links are not followed.

        If `only` has patterns, a path must match one or be a folder that may hold a match.
        """
        folders = [top]
        while folders:
            folder = folders.pop()
            try:
                names = sorted(os.listdir(os.path.join(self.root, folder)))
            except OSError as error:
                self._leave_out(folder or ".", error)
                continue
            above = posixpath.join(folder, "")
            for path in (above + name for name in names):
                threads.check()
                if path in self._ignored or (only and not globs.matches(path, only, or_above=True)):
                    continue
                try:
                    found = self._look(path)
                except OSError as error:
                    self._leave_out(path, error)
                    continue
                yield path, found
                if deep and stat.S_ISDIR(found.st_mode):
                    folders.append(path)

    def _leave_out(self, path: str, error: OSError) -> None:
        """Note a path that cannot be read, unless that loses no output.

        A path that has gone is no loss, nor is someone else's folder in the job's directory.
        """
        if self._disposable and not isinstance(error, (FileNotFoundError, NotADirectoryError)):
            self._unreadable[path] = error.strerror or str(error)

    def _look(self, path: str, follow: bool = False) -> os.stat_result:
        """`stat` a path. In a sandbox, also give us the permissions that we need to read it."""
        found = os.stat(os.path.join(self.root, path), follow_symlinks=follow)
        needed = {stat.S_IFDIR: 0o700, stat.S_IFREG: 0o400}.get(stat.S_IFMT(found.st_mode), 0)
        if self._disposable and found.st_mode & needed != needed:
            with suppress(PermissionError):
                os.chmod(os.path.join(self.root, path), found.st_mode | needed)
        return found

    def hash_inputs(
        self,
        is_protected: Callable[[str], bool] = lambda path: False,
        marked: bool = False,
        but: Collection[str] = (),
    ) -> None:
        """Record the checksum of every file in `sent`, except for the paths in `but`.

        `is_protected` tells whether a file is read-only only to protect an earlier job's
        checkpoint. Such a file is made writable. `marked` gives each file a mark that shows
        truncation, for a job whose nodes may share a file.
        """
        for path, found in self.walk():
            if stat.S_ISREG(found.st_mode) and path not in but:
                with suppress(OSError):  # then it counts as a file that was not sent
                    if not found.st_mode & 0o200 and is_protected(path):
                        os.chmod(os.path.join(self.root, path), found.st_mode | 0o200)
                        found = self._look(path)
                    self.sent[path] = changes.as_sent(self.root, path, found)
                    if marked and truncation.mark(os.path.join(self.root, path), found):
                        self.marked.add(path)

    def note_inputs(self) -> None:
        """Remember the present version of every path, so that `changed` can tell what is new."""
        self._inputs = {path: version(found) for path, found in self.walk()}

    def disown(self, path: str, as_of: tuple[int, ...]) -> None:
        """Stop counting this file as the node's output, for as long as its version is `as_of`."""
        self._inputs[path] = as_of

    def changed(self) -> Iterator[Found]:
        for path, found in self.walk():
            before, now, sent = self._inputs.get(path), version(found), self.sent.get(path)
            # A new hard link moves the change time too, so that alone proves no write.
            if before and before != now and before[:-1] == now[:-1] and sent:
                with suppress(OSError):
                    now = before if changes.as_sent(self.root, path, found) == sent else now
            if before != now:
                yield path, found

    def removed(self, folders: bool = False) -> list[str]:
        """The inputs that were there when the program began, and have gone since."""
        inputs = [*self._given(), *(p for p, was in self._inputs.items() if folders and was == ())]
        return [path for path in inputs if not os.path.lexists(f"{self.root}/{path}")]

    def _given(self) -> Iterator[str]:
        return (path for path in self.sent if self._inputs.get(path, NO_VERSION) != NO_VERSION)

    def new_names(self, entries: Sequence[Entry]) -> Iterator[tuple[str, str]]:
        """Yield each input that a rename or a hard link has made an entry, and its new path."""
        inputs = {self.sent[path].inode: path for path in self._given()}
        sizes = {sent.size for sent in self.sent.values()}
        changed = {entry.source for entry in entries if entry.base}
        for entry in entries:
            if entry.kind == FILE and (changed or entry.size in sizes):
                with suppress(OSError, KeyError):
                    found = os.lstat(os.path.join(self.root, entry.source))
                    path = inputs[found.st_ino]
                    # A new file may have been given the inode of a deleted one.
                    same = found.st_nlink > 1 or found.st_mtime_ns == self._inputs[path][1]
                    if same and path != entry.source:
                        yield path, entry.source

    def entry(self, path: str, found: os.stat_result, name: str | None = None) -> Entry | None:
        """The entry for a path. None for a socket, pipe or device, which mean nothing elsewhere."""
        if not (kind := _KINDS.get(stat.S_IFMT(found.st_mode))):
            return None
        size, mode = found.st_size if kind == FILE else 0, found.st_mode & 0o777
        mtime = min(int(found.st_mtime), _LATEST)
        entry = Entry(path, name or path, kind, size, mode, mtime, self.node)
        if kind == FILE:
            sent, marked = self.sent.get(path), path in self.marked
            return changes.described(entry, self.root, found, sent, marked, self.usual_mode)
        if kind == FOLDER:
            return entry
        target = os.readlink(whole := os.path.join(self.root, path))
        if f"{target}/".startswith(f"{self.root}/"):  # the sandbox's path means nothing elsewhere
            target = os.path.relpath(target, os.path.dirname(whole))
        return entry._replace(target=target)

    def named(self, path: str, name: str, deep: bool = True) -> Iterator[Entry]:
        """The entries for a path that the user named, and for all below it.

        With an empty `name`, only a folder's contents are yielded.
        """
        top = self.entry(path, self._look(path, follow=True), name)
        if top and name:
            yield top
        if top and top.kind == FOLDER:
            above, named = "" if path == "." else posixpath.join(path, ""), posixpath.join(name, "")
            for inner, found in self.walk(above, deep):
                if entry := self.entry(inner, found, named + inner[len(above) :]):
                    yield entry

    def _followed(self, entry: Entry) -> Entry:
        """Replace a link in `transfer_output_files` by the file that it leads to.

        HTCondor does the same, and that file may not be listed itself.
        """
        if entry.kind == LINK and os.path.isfile(os.path.join(self.root, entry.source)):
            found = self._look(entry.source, follow=True)
            return self.entry(entry.source, found, entry.name) or entry
        return entry

    def _counted(self, entry: Entry) -> Entry:
        """Set `copies` to 0 for a listed input that this node has not changed. It is still sent."""
        if entry.base and self._inputs.get(entry.source) == version(self._look(entry.source)):
            return entry._replace(copies=0)
        return entry

    def _asked_back(self, patterns: Sequence[str]) -> Iterator[Found]:
        """The contents of each ignored folder that a pattern names.

        For example, a program's own `tmp/` is also the job's /tmp, and is output only if named.
        """
        for folder in self._ignored:
            if any(f"{posixpath.normpath(p)}/".startswith(f"{folder}/") for p in patterns):
                yield from self.walk(folder)

    def _listed(self, rules: OutputRules, found: list[str]) -> Iterator[Entry]:
        """The entries for `transfer_output_files`. Each name that exists is added to `found`."""
        seen: set[tuple[str, str]] = set()
        for listed in (names := rules.listed or ()):
            path = posixpath.normpath(listed)
            name = posixpath.basename(path)
            if rules.keep_paths and not path.startswith(("/", "..")):
                name = path
            elif listed.endswith("/") and os.path.isdir(os.path.join(self.root, path)):
                name = ""
            try:
                for entry in self.named(path, "" if path == "." else name):
                    if entry[:2] not in seen:
                        yield self._counted(self._followed(entry))
                    if names[1:]:
                        seen.add((entry.source, entry.name))
                found.append(listed)
            except OSError as error:
                self._leave_out(path, error)

    def _is_core(self, path: str) -> bool:
        return core_dumps.is_core(f"{self.root}/{path}")

    def _chosen(
        self, rules: OutputRules, patterns: Sequence[str], found: list[str]
    ) -> Iterator[Entry]:
        covered: set[str] = set()
        for listed in self._listed(rules, found):
            yield listed
            if patterns:
                covered.add(listed.source)
        if rules.listed is not None and not patterns:
            return
        for path, about in chain(self.changed(), self._asked_back(patterns)):
            wanted = globs.matches(path, patterns) if patterns else not self._is_core(path)
            wanted = wanted and path not in covered
            if wanted and (entry := self.entry(path, about)):
                yield entry
                if patterns:
                    covered.add(path)
        found += (p for p in patterns if _any_matches(chain(covered, self._inputs), p))

    def owed(
        self, rules: OutputRules, options: RunOptions, also: Sequence[str] = ()
    ) -> tuple[Sequence[Entry], list[str]]:
        """The output, and which of the names and patterns that the user gave found something."""
        found: list[str] = []
        self._unreadable.clear()
        is_selective = rules.listed is not None or options.output_files
        chosen = self._chosen(rules, (*options.output_files, *also) if is_selective else (), found)
        entries = gather(e for e in chosen if not globs.matches(e.source, options.exclude))
        self.left_out = [
            f"{_abridged(path)}: {why}"
            for path, why in self._unreadable.items()
            if not globs.matches(path, options.exclude)
            and (rules.listed or _may_match(path, options.output_files))
        ]
        if len(entries) > MOST_FILES:  # those near the top are the likeliest to be results
            entries = sorted(entries, key=lambda entry: entry.source.count("/"))
            rest = f"{_abridged(entries[MOST_FILES].source)} and {len(entries) - MOST_FILES - 1:,}"
            self.left_out.append(f"{rest} more: a node can deliver {MOST_FILES:,} files")
            entries = gather(entries[:MOST_FILES])
        return entries, found


def _any_matches(paths: Iterable[str], pattern: str) -> bool:
    return any(globs.matches(path, [pattern]) for path in paths)


def _may_match(path: str, patterns: Sequence[str]) -> bool:
    return not patterns or globs.matches(path, patterns, or_above=True)


def _abridged(path: str) -> str:
    return shown(path if len(path) < 200 else f"{path[:100]}...{path[-80:]}")
