"""Set aside the files that output takes the place of."""

from __future__ import annotations

import errno
import posixpath
import stat
from itertools import count, islice

from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.manifest import FILE, LINK, Entry
from condor_mpi.model.files.naming import carriable, with_suffix
from condor_mpi.model.files.paths import RECORDS, RecordPaths
from condor_mpi.model.values import format_size, plural, shown, some
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.commit import staging

_MOST_COUNTED = 2000


def copy(files: FileSystem, paths: RecordPaths, old: str, new: str) -> None:
    from condor_mpi.transfer.mover import move_now

    found = files.stat(old)
    entry = Entry(old, new, FILE, found.size, stat.S_IMODE(found.mode), found.mtime, 0)
    if stat.S_ISLNK(found.mode):
        entry = entry._replace(kind=LINK, target=files.readlink(old))
    staging.remove_partials(files, paths, [entry])
    move_now([entry], files, files, paths.partial_prefix)


def set_aside(files: FileSystem, paths: RecordPaths, name: str, to: str, vacate: bool) -> str:
    """Give the file another name, which is `to` if that is free. Returns the name.

    With `vacate` the old name goes in the same step, so no other job's file can slip in between.
    An input must keep its name until it is replaced, because a restart needs to send it again.
    """
    found = files.stat(name)
    for number in count(1):
        free = to if number == 1 else with_suffix(to, f"~{number}")
        there = whole_files.stat_or_none(files, free)
        if there == found:  # a try that was cut short has made this link
            if vacate:
                files.unlink(name)
            return free
        if not there:
            break
    whole_files.make_folder(files, posixpath.dirname(free) or ".")
    try:
        if vacate or stat.S_ISLNK(found.mode):
            raise PermissionError
        files.link(name, free)
    except ConnectionError:
        raise
    except OSError:  # not every file system has hard links, nor may everyone make them
        try:
            files.rename(name, free) if vacate else copy(files, paths, name, free)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            copy(files, paths, name, free)
            files.unlink(name)
    return free


def keep(files: FileSystem, paths: RecordPaths, name: str, vacate: bool) -> str:
    """Set a file aside in the run record. Returns a note if it had to go elsewhere."""
    try:
        whole_files.make_folder(files, paths.replaced, 0o700)
    except PermissionError:  # the records here belong to someone else
        beside = set_aside(files, paths, name, with_suffix(name, f".replaced-{paths.job}"), vacate)
        return f"the older {shown(name)} is now {shown(beside)}."
    set_aside(files, paths, name, f"{paths.replaced}/{carriable(name)}", vacate)
    return ""


def summary(files: FileSystem, paths: RecordPaths) -> str:
    """The one line about all that this job has set aside, or nothing."""

    def sizes(folder: str) -> dict[str, int]:
        below = islice(whole_files.walk(files, folder), _MOST_COUNTED)
        return {path: found.size for path, found in below if not stat.S_ISDIR(found.mode)}

    if not whole_files.names_in(files, paths.replaced) or not (own := sizes(paths.replaced)):
        return ""
    everyones, records = dict(own), whole_files.names_in(files, RECORDS) - {paths.job}
    for job in sorted(records)[-_MOST_COUNTED:]:
        folder = RecordPaths(job).replaced
        if len(everyones) < _MOST_COUNTED and whole_files.names_in(files, folder):
            everyones.update(sizes(folder))
    names = some((shown(path[len(paths.replaced) + 1 :]) for path in own), 5)
    least = "at least " * (max(len(everyones), len(records)) >= _MOST_COUNTED // 2)
    return (
        f"{least}{plural(len(own), 'older file')} moved to {paths.replaced}/: {names}. "
        f"Such files take {least}{format_size(sum(everyones.values()))} here; "
        "`condor-mpi clean --replaced` removes them."
    )
