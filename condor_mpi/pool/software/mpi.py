"""Find an MPI for the pool's jobs: the installed one, else MPICH's wheel in the cache."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from condor_mpi.model.errors import CondorMpiError, UsageError
from condor_mpi.mpi.detect import launcher_under
from condor_mpi.pool.commands import CommandError
from condor_mpi.pool.progress import Progress
from condor_mpi.pool.software import wheels


@dataclass(frozen=True)
class Mpi:
    """An MPI, named as the run option --mpi-prefix names it: by its folder or its launcher."""

    prefix: Path
    fetched: bool

    @property
    def mpirun(self) -> Path:
        return Path(launcher_under(str(self.prefix)) or self.prefix / "bin/mpirun")


def find_mpi(prefix: str | None, progress: Progress) -> Mpi:
    """Return the MPI at `prefix` if one is given, else that of PATH, else a fetched one."""
    if prefix is not None:
        mpi = Mpi(Path(os.path.abspath(prefix)), fetched=False)
        if not os.access(mpi.mpirun, os.X_OK):
            raise UsageError(
                f"there is no MPI at {prefix}: cannot run {mpi.mpirun}.",
                next_step="give --mpi-prefix the folder that holds bin/mpirun, or leave it out.",
            )
        return mpi
    found = shutil.which("mpirun")
    if found:
        # Only the folder is resolved: Debian's mpirun is a link to a file of another name.
        folder = Path(found).parent.resolve()
        return Mpi(
            folder.parent if folder.name == "bin" else folder,
            fetched=folder.match("condor-mpi/mpich-*/bin"),  # `pool env` puts it on PATH
        )
    return fetch_mpi(progress)


def fetch_mpi(progress: Progress) -> Mpi:
    try:
        return Mpi(wheels.fetch("MPICH", "mpich>=4.2,<6", "mpich", progress), fetched=True)
    except CommandError as error:
        raise CondorMpiError(
            f"found no MPI to use, and pip cannot fetch MPICH.\n{error.evidence}",
            next_step="install Open MPI or MPICH (the package `openmpi-bin`, `openmpi` or"
            " `mpich`) and put its `mpirun` on PATH.",
        ) from None
