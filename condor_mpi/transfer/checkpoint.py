"""A node's work for checkpoints: see if its files are still changing, copy them, restore them."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from condor_mpi.model.files import globs, hashing
from condor_mpi.model.files.manifest import FILE, FOLDER, GONE, LINK, Entry
from condor_mpi.model.values import shown
from condor_mpi.process import threads
from condor_mpi.protocol.requests import CheckpointListed
from condor_mpi.transfer import changes, truncation
from condor_mpi.transfer.scan import Folder, version


def list_files(
    folder: Folder, patterns: Sequence[str], writers: Iterable[tuple[str, bool]], settle: float
) -> CheckpointListed:
    """List the node's checkpoint files, and say if one of them is still being written.

    `writers` are the files that ranks have open for writing, and whether they only append. A file
    that is only appended to is a log. Any beginning of it is valid, so it never delays a
    checkpoint. Any other file must have been unchanged for `settle` seconds.
    """
    appends_only: dict[str, bool] = {}
    for path, appends in writers:
        appends_only[path] = appends and appends_only.get(path, True)
    root, entries, busy, versions = os.path.realpath(folder.root), [], "", hashing.sha256()
    first_names: dict[tuple[int, int], str] = {}  # by device and inode
    for path, found in folder.walk(only=patterns):
        if not globs.matches(path, patterns) or not (entry := folder.entry(path, found)):
            continue
        first = first_names.setdefault((found.st_dev, found.st_ino), path)
        if entry.kind == FILE and first != path:
            entry = entry._replace(target=first)
        entries.append(entry)
        is_log = appends_only.get(f"{root}/{path}")
        if stat.S_ISDIR(found.st_mode) or is_log:
            continue
        versions.update(repr((path, found.st_size, found.st_mtime_ns)).encode())
        if is_log is False:
            busy = f"{shown(path)} is open for writing"
        elif abs(time.time() - found.st_mtime) < settle:
            busy = f"{shown(path)} is still changing"
    removed = sorted(path for path in folder.removed(folders=True) if globs.matches(path, patterns))
    versions.update(repr(removed).encode())
    gone = [(path, folder.sent[path].sha256 if path in folder.sent else "") for path in removed]
    return CheckpointListed(entries, versions.hexdigest(), busy, gone)


def snapshot(root: str, entries: Iterable[Entry], into: str) -> list[Entry]:
    """Copy the files, so that the program may go on while they are uploaded."""
    shutil.rmtree(into, ignore_errors=True)
    os.mkdir(into)
    copies = []
    for number, entry in enumerate(entries):
        threads.check()
        if entry.kind == FILE:
            entry = entry._replace(
                source=shutil.copyfile(f"{root}/{entry.source}", f"{into}/{number}")
            )
        copies.append(entry)
    return copies


def restore(folder: Folder, entries: Sequence[Entry], held_in: str) -> None:
    """Put a checkpoint's files, which wait in `held_in`, into the node's directory.

    At delivery, an input must look as the program left it: untouched, or changed in place. This
    attempt may have been sent other inputs than the one that saved the checkpoint. An entry with
    `overrides` is put back whatever the inputs are.
    """
    for name in sorted((entry.name for entry in entries if entry.kind == GONE), reverse=True):
        _remove(os.path.join(folder.root, name))
    files = [entry for entry in entries if entry.kind == FILE]
    untouched = {entry.name for entry in files if _input_will_do(folder, entry)}
    move_into_place(entries, held_in, folder.root, but=untouched)
    for entry in (entry for entry in files if entry.name not in untouched):
        _mark_again(folder, entry)
        found = os.lstat(f"{folder.root}/{entry.name}")
        _note_base(folder, entry, found)
        if entry.is_unchanged_input:
            folder.disown(entry.name, version(found))
            untouched.add(entry.name)
    folder.restored |= {entry.name for entry in entries if entry.kind != GONE} - untouched
    folder.marked -= {entry.name for entry in entries if entry.kind in (FOLDER, LINK)}


def _input_will_do(folder: Folder, entry: Entry) -> bool:
    """Whether the input that this attempt was sent can stay, in place of the saved file."""
    sent = folder.sent.get(entry.name)
    if not sent or entry.target or entry.overrides or (entry.renewed and entry.base == sent.sha256):
        return False
    with suppress(OSError):
        found = os.lstat(f"{folder.root}/{entry.name}")
        if entry.is_unchanged_input:
            return True
        now = changes.as_sent(folder.root, entry.name, found)
        return (now.sha256, now.mode) == (entry.sha256, entry.mode)
    return False


def _mark_again(folder: Folder, entry: Entry) -> None:
    """Carry over what `truncation` knew of a saved input. A copy of a file has no mark."""
    path, was_intact = f"{folder.root}/{entry.name}", entry.extended or entry.is_unchanged_input
    if entry.name in folder.marked and not (was_intact and truncation.mark(path, os.lstat(path))):
        folder.marked.remove(entry.name)


def _note_base(folder: Folder, entry: Entry, found: os.stat_result) -> None:
    """Record a restored file's *base*, the input with which it is compared at delivery.

    The program never sees an input that its saved file hides, so such an input is not the base.
    """
    sent = folder.sent.pop(entry.name, None)
    seen = (entry.base,) if entry.overrides else (entry.base, entry.sha256)
    if not (sent and sent.sha256 in seen):
        saved = changes.Sent(entry.base, entry.base_size, 0, entry.mode, False, is_saved=True)
        sent = saved if entry.base else None
    if sent:
        folder.sent[entry.name] = sent if entry.renewed else sent._replace(inode=found.st_ino)


def _remove(path: str) -> None:
    """Remove an input that the program had removed, and that HTCondor has sent again."""
    if os.path.isdir(path) and not os.path.islink(path):
        with suppress(OSError):  # it has gained an input since
            os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


def move_into_place(
    entries: Iterable[Entry], held_in: str, root: str, but: Collection[str] = ()
) -> None:
    """Give each entry its `name` below `root`, except for the names in `but`.

    A file is taken from `held_in`, where it is named by its number among the entries.
    """
    for number, entry in enumerate(entries):
        held, path = f"{held_in}/{number}", os.path.join(root, entry.name)
        if entry.kind == GONE:
            continue
        if entry.name in but:
            os.unlink(held)
            continue
        os.makedirs(path if entry.kind == FOLDER else os.path.dirname(path), exist_ok=True)
        if entry.kind == LINK:
            os.symlink(entry.target, held)
        elif entry.target:
            os.unlink(held)
            os.link(os.path.join(root, entry.target), held)
        elif entry.kind == FILE:
            os.chmod(held, entry.mode)
            os.utime(held, (entry.mtime, entry.mtime))
        if entry.kind != FOLDER:
            if os.path.isdir(path) and not os.path.islink(path):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), entry.name)
            shutil.move(held, path)
