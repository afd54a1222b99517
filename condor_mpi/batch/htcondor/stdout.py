"""Store a long stdout once: the job's `output` file becomes a hard link to the run record's."""

from __future__ import annotations

import posixpath
import stat
from contextlib import suppress

from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.transfer import whole_files

LONG = 1 << 20


def link(job_dir: FileSystem, recorded: str, output: str, partial: str, size: int) -> bool:
    """Replace `output` with a hard link to `recorded`, and return whether that worked.

    If `output` is a link, a device or on another file system, HTCondor must send it as usual.
    """
    partial = posixpath.join(posixpath.dirname(output), partial)
    try:
        old = job_dir.stat(output)
        if not stat.S_ISREG(old.mode) or old.links > 1 or job_dir.stat(recorded).size != size:
            return False
        job_dir.link(recorded, partial)
        job_dir.chmod(partial, stat.S_IMODE(old.mode))
        job_dir.rename(partial, output)
    except OSError:
        with suppress(OSError):
            job_dir.unlink(partial)
        return False
    return True


def unlink(job_dir: FileSystem, output: str) -> None:
    """Remove such a link. HTCondor writes `output` in place, which would overwrite both names."""
    with suppress(PermissionError):
        old = whole_files.stat_or_none(job_dir, output)
        if old and stat.S_ISREG(old.mode) and old.links > 1 and old.size >= LONG:
            job_dir.unlink(output)
