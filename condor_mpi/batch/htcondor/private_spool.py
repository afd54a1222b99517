"""The spool of a job that gets none from HTCondor. It lies in the job's directory.

Colleagues can often write there, so it is trusted only if it is the owner's and closed to others.
"""

from __future__ import annotations

import os
import stat

from condor_mpi.chirp.client import Chirp
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.file_system import Stat
from condor_mpi.model.values import shown
from condor_mpi.transfer import whole_files


def claim(chirp: Chirp, folder: str, has_secrets: bool) -> Stat:
    """Create the folder, or refuse one that is not private. Returns the stat of a probe file.

    That file's time shows the access point's clock. It also shows our account there, and whether
    the file system keeps modes at all.
    """
    probe = f"{folder}/probe.{os.urandom(6).hex()}"
    try:
        whole_files.make_folder(chirp, folder, 0o700)
        with whole_files.closing(chirp.open(probe, "wcx", 0o600)) as file:
            new = file.opened
        chirp.unlink(probe)
        found = chirp.stat(folder)
    except PermissionError as error:
        raise _refusal(folder, f"cannot be written: {whole_files.describe(error)}") from error
    if new.mode & 0o077:
        if has_secrets:
            raise _refusal(folder, "is on a file system that cannot close a file to others")
    elif not stat.S_ISDIR(found.mode) or found.owner != new.owner or found.mode & 0o077:
        raise _refusal(folder, "is someone else's, or is open to others")
    else:
        chirp.keep_private(folder, new.owner)
    return new


def _refusal(folder: str, trouble: str) -> CondorMpiError:
    return CondorMpiError(
        f"the job's private folder {shown(folder)} {trouble}.",
        next_step="remove it, or submit from a directory of your own.",
    )
