"""Where the pool keeps its files, and the lock that lets several commands share them."""

from __future__ import annotations

import fcntl
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from condor_mpi.generator.xdg import xdg_folder
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.pool.progress import Progress
from condor_mpi.pool.waiting import polls

# HTCondor splits some paths at blanks and commas and expands `$`; PATH splits at colons.
_UNFIT_FOR_HTCONDOR = re.compile(r"""[\s,:;$"'\\#]""")
_LOCK_TIMEOUT = 3600


def cache_folder() -> Path:
    """Return the folder for downloads. It may be deleted whenever no pool is up."""
    return _own_folder("XDG_CACHE_HOME", ".cache")


def state_folder() -> Path:
    """Return the folder for this host's pools; other hosts may share the home directory."""
    folder = _own_folder("XDG_STATE_HOME", ".local/state") / socket.gethostname()
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _own_folder(variable: str, under_home: str) -> Path:
    folder = Path(xdg_folder(variable, under_home), "condor-mpi")

    def unfit(reason: str) -> CondorMpiError:
        return CondorMpiError(
            f"the embedded pool cannot use {folder}: {reason}.",
            next_step=f"set {variable} to the full path of another directory of yours.",
        )

    if not folder.is_absolute():
        raise unfit("you have no home directory")
    character = _UNFIT_FOR_HTCONDOR.search(str(folder))
    if character:
        raise unfit(f"HTCondor misreads paths that contain {character.group()!r}")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise unfit(str(error.strerror)) from None
    if folder.stat().st_uid != os.geteuid():
        raise unfit("it belongs to another user")
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        raise unfit("its file system is mounted noexec")
    return folder


@contextmanager
def locked(folder: Path, progress: Progress) -> Iterator[None]:
    """Lock `folder` against other condor-mpi commands. The kernel unlocks it if we are killed."""
    with (folder / "lock").open("a") as file:
        if not _acquire(file, 0.5):
            with progress.step("Waiting for another condor-mpi command"):
                if not _acquire(file, _LOCK_TIMEOUT):
                    raise CondorMpiError(
                        f"another condor-mpi command has held {file.name} for an hour.",
                        next_step=f"find it with `fuser {file.name}`, end it and try again.",
                    )
        yield


def _acquire(file: TextIO, timeout: float) -> bool:
    for _ in polls(timeout):
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False
