"""Where output waits on the access point until all of it is there."""

from __future__ import annotations

import posixpath
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, partial

from condor_mpi.model.files.entries import gather
from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.manifest import FILE, FOLDER, LINK, Entry
from condor_mpi.model.files.naming import staged_in_record
from condor_mpi.model.files.paths import RecordPaths, parents, split
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.commit.view import View


def choose(
    files: FileSystem, paths: RecordPaths, attempt: int, entries: Sequence[Entry], final: bool
) -> Sequence[Entry]:
    """Give each entry its `staged` path: in the run record, or else beside its target.

    A file is staged beside its target if we may not write to the run record. So is a `final` result
    whose target is on another file system, or inherits another Unix group. An unfinished result is
    not, because it must not add files to a folder that is an input. Nor is a file whose target's
    folder is closed to us, because it would not reach the access point at all.
    """
    closed = False
    try:
        whole_files.make_folder(files, paths.staging, 0o700)
    except OSError as error:  # any other trouble is waited out before the upload
        closed = isinstance(error, PermissionError)
    view, is_open = View(files), cache(partial(whole_files.may_create_in, files))

    @cache
    def nearest(path: str) -> tuple[str, object]:
        """This folder or the first above that exists, and what a new file there inherits."""
        for folder in (path, *parents(path), "/" if path.startswith("/") else ""):
            found = view.stat(posixpath.join(folder, "."))
            if found and stat.S_ISDIR(found.mode):
                return folder, (found.device, found.mode & stat.S_ISGID and found.group)
        return "", None

    def staged(number: int, entry: Entry) -> Entry:
        folder, kind_of_place = nearest(split(entry.name)[0])
        path = staged_in_record(paths, attempt, number, entry)
        if closed or (final and kind_of_place not in (record, None) and is_open(folder)):
            beside = posixpath.join(folder, f".staged-{paths.job}-{attempt}-{number}")
            path = "" if entry.kind == FOLDER else beside
        return entry._replace(staged=path)

    record = nearest(posixpath.dirname(paths.staged(attempt)))[1]
    return gather(staged(number, entry) for number, entry in enumerate(entries))


def still_staged(files: FileSystem, entries: Iterable[Entry]) -> list[Entry]:
    """The entries that are staged. A file is so once it has its full size, and until the commit."""
    view = View(files)

    def is_staged(entry: Entry) -> bool:
        # Chirp lists no link that leads to nothing, as a staged one may.
        found = (entry.kind == LINK or view.has(entry.staged)) and view.stat(entry.staged)
        return bool(found and (entry.kind != FILE or found.size == entry.size))

    return [entry for entry in entries if entry.staged and is_staged(entry)]


def is_delivered(files: FileSystem, entry: Entry) -> bool:
    """Whether the job's directory has this entry under its name.

    A file gets its time before its name, so its size and time tell that it is ours.
    """
    if not (found := whole_files.stat_or_none(files, entry.name)):
        return False
    if entry.kind == FILE:
        return stat.S_ISREG(found.mode) and (found.size, found.mtime) == (entry.size, entry.mtime)
    if stat.S_ISLNK(found.mode):
        return entry.kind == FOLDER or files.readlink(entry.name) == entry.target
    return entry.kind == FOLDER and stat.S_ISDIR(found.mode)


def tidy(files: FileSystem, paths: RecordPaths, entries: Sequence[Entry]) -> None:
    """Remove or finish what an upload that was cut short has left of these entries.

    The commit may rename a staged folder whole, and half a file must not come along.
    """
    remove_partials(files, paths, entries)
    view = View(files)
    for entry in entries:
        if entry.kind == FILE and view.has(entry.staged) and (found := view.stat(entry.staged)):
            with suppress(FileNotFoundError, PermissionError):
                if found.size < entry.size:
                    files.unlink(entry.staged)
                    continue
                if not found.size and stat.S_IMODE(found.mode) != entry.mode:
                    files.chmod(entry.staged, entry.mode)  # a file with bytes has its mode already
                if found.mtime != entry.mtime:
                    files.utime(entry.staged, entry.mtime)


def tidy_rescued(files: FileSystem, paths: RecordPaths, before: int) -> None:
    """Remove the halves of files that nodes of earlier attempts were sending by themselves."""
    for attempt in range(1, before):
        for path, _ in whole_files.walk(files, posixpath.dirname(paths.rescued(attempt, 0))):
            if split(path)[1].startswith(paths.partial_prefix):
                files.unlink(path)


def remove_partials(files: FileSystem, paths: RecordPaths, entries: Iterable[Entry]) -> None:
    for folder in {posixpath.dirname(entry.staged or entry.name) for entry in entries}:
        for name in whole_files.names_in(files, folder):
            if name.startswith(paths.partial_prefix):
                with suppress(FileNotFoundError, PermissionError):
                    files.unlink(posixpath.join(folder, name))


def prune(files: FileSystem, paths: RecordPaths, gone: Iterable[str]) -> None:
    """Remove the staging folders that these paths have left empty."""
    lowest = {posixpath.dirname(path) for path in gone}
    folders = lowest.union(*map(parents, lowest))
    for folder in sorted(folders, reverse=True):
        if f"{folder}/".startswith(f"{paths.staging}/"):
            with suppress(OSError):
                files.rmdir(folder)
