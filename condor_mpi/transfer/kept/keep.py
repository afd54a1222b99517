"""Kept copies: output held outside the sandbox until it has been delivered.

Each is a folder of mode 0700 in the keep directory, holding `about.json` and the node's files
under `files/`, by the paths they had in the sandbox. From format 2 on, node 0's may also hold a
`result`, which `kept_result` describes.
"""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from condor_mpi.lean import json, re
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files import hashing
from condor_mpi.model.files.manifest import FILE, FOLDER, LINK, Entry
from condor_mpi.model.files.paths import kept_path, split
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.process import threads

FORMAT = 2
EXPIRY_DAYS = 14
_NAME = r"(.+)\.attempt-(\d+)\.node-(\d+)\.\w+"
_DEEPEST = 200  # Python's own functions for whole trees call themselves for each level
_NO_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP, errno.ENOSYS)
_ONLY_THIS_PATH = (errno.ENOENT, errno.ENAMETOOLONG, errno.EACCES, errno.EEXIST, errno.ENOTDIR)


class KeptCopy(NamedTuple):
    path: str
    job: str  # as `job_key` writes it
    attempt: int
    node: int
    uid: int
    made: float

    @property
    def expired(self) -> bool:
        return time.time() - self.made > EXPIRY_DAYS * 86400


def job_key(global_id: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9.@-]", "_", global_id)[-120:].lstrip(".-")
    return f"{plain}-{hashing.sha256(os.fsencode(global_id)).hexdigest()[:8]}"


def check_keep_dir(folder: str) -> None:
    if not (os.path.isdir(folder) and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
        raise CondorMpiError(
            f"--keep-dir {folder} is not a directory that this job's account can write to.",
            next_step=f"ask the administrator to run `install -d -m 1777 {folder}` on every host.",
        )


def begin(folder: str, global_id: str, attempt: int, node: int) -> str:
    """Make an empty kept copy, and return its path."""
    copy = tempfile.mkdtemp(
        prefix=f"{job_key(global_id)}.attempt-{attempt}.node-{node}.", dir=folder
    )
    try:
        with open(f"{copy}/about.json", "w", encoding="ascii") as file:
            json.dump({"format": FORMAT, "job": global_id, "attempt": attempt, "node": node}, file)
    except OSError:
        remove(copy)
        raise
    return copy


def link_files(copy: str, root: str, entries: Iterable[Entry]) -> Iterator[Entry]:
    """Fill a kept copy with hard links, and yield the files that can only be copied."""
    made = {copy}
    for entry in entries:
        threads.check()
        if entry.source.count("/") > _DEEPEST:
            continue
        source, target = os.path.join(root, entry.source), kept_path(copy, entry.source)
        try:
            if (folder := target if entry.kind == FOLDER else split(target)[0]) not in made:
                os.makedirs(folder, exist_ok=True)
                made.add(folder)
            if entry.kind == LINK:
                os.symlink(entry.target, target)
            elif entry.kind != FOLDER:
                os.link(os.path.realpath(source) if os.path.islink(source) else source, target)
        except OSError as error:
            if error.errno in _NO_LINK and entry.kind == FILE:
                yield entry
            elif error.errno not in _ONLY_THIS_PATH:
                raise


def copy_file(copy: str, root: str, entry: Entry) -> None:
    """Copy a file into a kept copy.

    The file gets its name only when it is whole. It keeps its time, by which it is checked later.
    """
    source, partial = os.path.join(root, entry.source), f"{copy}/partial"
    try:
        with open(source, "rb") as old, open(partial, "wb") as new:
            while piece := old.read(1 << 20):
                threads.check()
                new.write(piece)
        shutil.copystat(source, partial)
        os.rename(partial, kept_path(copy, entry.source))
    except OSError as error:
        if error.errno not in _ONLY_THIS_PATH:
            raise


def copies(folder: str) -> list[KeptCopy]:
    found = []
    with os.scandir(folder) as items:
        for item in items:
            with suppress(OSError):
                if (name := re.fullmatch(_NAME, item.name)) and item.is_dir(follow_symlinks=False):
                    about = item.stat(follow_symlinks=False)
                    numbers = int(name[2]), int(name[3])
                    found.append(
                        KeptCopy(item.path, name[1], *numbers, about.st_uid, about.st_mtime)
                    )
    return sorted(found)


def own_copies(folder: str) -> list[KeptCopy]:
    """The kept copies that this account owns. Anyone can make one here, so no other is trusted."""
    return [copy for copy in copies(folder) if copy.uid == os.getuid()]


def remove(copy: str) -> None:
    with suppress(RecursionError):
        shutil.rmtree(copy, ignore_errors=True)


def expire(found: Iterable[KeptCopy]) -> None:
    for copy in found:
        if copy.expired:
            remove(copy.path)
