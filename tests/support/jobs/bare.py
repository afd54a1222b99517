"""Run a program under its MPI's own `mpirun`, on one host, to compare a job with."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from support.hosts.pool import Pool
from support.software.mpis import Mpi


def bare_mpirun(
    pool: Pool, folder: Path, mpi: Mpi, ranks: int, command: Sequence[object], **variables: str
) -> str:
    """Returns its stdout."""
    variables["PATH"] = f"{mpi.prefix}/bin:/usr/bin"
    if "openmpi" in mpi.name:
        options = ["--oversubscribe", "--mca", "pml", "ob1", "--mca", "plm_rsh_agent", "false"]
    else:
        options = ["-bootstrap" if mpi.name == "intel" else "-launcher", "fork"]
        variables["LD_LIBRARY_PATH"] = f"{mpi.prefix}/lib"
    words = [mpi.prefix / "bin/mpirun", *options, "-n", ranks, *command]
    return pool.as_user(*words, cwd=folder, env=variables).stdout
