"""Kept copies: output held outside the sandbox until it has been delivered.

Each is a folder of mode 0700 in the keep directory, holding `about.json` and the node's files
under `files/`, by the paths they had in the sandbox.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.manifest import FOLDER, LINK, Entry
from condor_mpi.model.files.paths import kept_path
from condor_mpi.model.tuples import NamedTuple

FORMAT = 1
EXPIRY_DAYS = 14
_NAME = r"(.+)\.attempt-(\d+)\.node-(\d+)\.\w+"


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
    return f"{plain}-{hashlib.sha256(os.fsencode(global_id)).hexdigest()[:8]}"


def check_keep_dir(folder: str) -> None:
    if not (os.path.isdir(folder) and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
        raise CondorMpiError(
            f"--keep-dir {folder} is not a directory that this job's account can write to.",
            next_step=f"ask the administrator to run `install -d -m 1777 {folder}` on every host.",
        )


def keep(folder: str, global_id: str, attempt: int, root: str, entries: Iterable[Entry]) -> str:
    """Make a kept copy, of hard links where the file system allows, and return its path."""
    entries = list(entries)
    prefix = f"{job_key(global_id)}.attempt-{attempt}.node-{entries[0].node}."
    copy = tempfile.mkdtemp(prefix=prefix, dir=folder)
    try:
        about = {"format": FORMAT, "job": global_id, "attempt": attempt, "node": entries[0].node}
        with open(f"{copy}/about.json", "w", encoding="ascii") as file:
            json.dump(about, file)
        for entry in {entry.source: entry for entry in entries}.values():
            _keep_one(entry, os.path.join(root, entry.source), kept_path(copy, entry.source))
    except OSError:
        remove(copy)
        raise
    return copy


def _keep_one(entry: Entry, source: str, target: str) -> None:
    os.makedirs(target if entry.kind == FOLDER else os.path.dirname(target), exist_ok=True)
    if entry.kind == LINK:
        os.symlink(entry.target, target)
    elif entry.kind != FOLDER:
        try:
            os.link(os.path.realpath(source), target)
        except OSError:
            shutil.copy2(source, target)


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
    """Anyone can make a folder here, so only this account's are believed."""
    return [copy for copy in copies(folder) if copy.uid == os.getuid()]


def remove(copy: str) -> None:
    shutil.rmtree(copy, ignore_errors=True)
