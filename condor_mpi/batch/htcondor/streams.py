"""Put node 0's stdout and stderr into the job's `output` and `error` files, before it exits.

HTCondor would send them after the exit. But a hold or an eviction can cut that transfer off, and
HTCondor still reports the exit code.

A long stdout is stored once: `output` becomes a hard link to the run record's copy.
"""

from __future__ import annotations

import os
import posixpath
import stat
from contextlib import suppress

from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.process import threads
from condor_mpi.transfer import whole_files

LONG = 1 << 20


def copy(job_dir: FileSystem, local: str, path: str, umask: int, append: bool) -> int | None:
    """Write `local` into `path` in place, as HTCondor does. Returns its size, or None on failure.

    A device or a pipe is left to HTCondor, as it must not get the text twice.
    """
    with suppress(OSError), open(local, "rb") as source:
        with whole_files.closing(job_dir.open(path, "wca" if append else "wct")) as file:
            if not stat.S_ISREG(mode := file.opened.mode):
                return None
            if mode & umask:
                job_dir.chmod(path, stat.S_IMODE(mode) & ~umask)
            while piece := source.read(whole_files.PIECE):
                file.write(piece)
                threads.check()
        return source.tell()
    return None


def link(
    job_dir: FileSystem, local: str, recorded: str, output: str, partial: str, umask: int
) -> int | None:
    """Replace `output` with a hard link to `recorded`, which holds the same as `local`.

    Returns the size. It is None if the text is short, or if `output` is a link, a device or on
    another file system.
    """
    partial = posixpath.join(posixpath.dirname(output), partial)
    try:
        if (size := os.path.getsize(local)) < LONG:
            return None
        old = job_dir.stat(output)
        if not stat.S_ISREG(old.mode) or old.links > 1 or job_dir.stat(recorded).size != size:
            return None
        job_dir.link(recorded, partial)
        job_dir.chmod(partial, stat.S_IMODE(old.mode) & ~umask)
        job_dir.rename(partial, output)
    except OSError:
        with suppress(OSError):
            job_dir.unlink(partial)
        return None
    return size


def unlink(job_dir: FileSystem, output: str) -> None:
    """Remove such a link. HTCondor writes `output` in place, which would overwrite both names."""
    with suppress(PermissionError):
        old = whole_files.stat_or_none(job_dir, output)
        if old and stat.S_ISREG(old.mode) and old.links > 1 and old.size >= LONG:
            job_dir.unlink(output)
