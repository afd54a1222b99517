"""Recognise an MPI from what its own launcher says."""

from __future__ import annotations

import os
from contextlib import suppress

from condor_mpi.lean import re
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.hints import Callable
from condor_mpi.model.launch.installation import INTEL_MPI, MPICH, MVAPICH, OPEN_MPI, Installation
from condor_mpi.mpi.adapter import Adapter, Environment, Place, own_folders, search_paths


def launcher_under(prefix: str) -> str | None:
    """Find an MPI's launcher. `prefix` may be the launcher itself, for two MPIs in one folder."""
    paths = (f"{prefix}/bin/mpirun", f"{prefix}/bin/mpiexec", f"{prefix}/mpirun", prefix)
    return next((path for path in paths if os.path.isfile(path)), None)


def locate(mpirun: str, family: str = "", version: str = "") -> Installation:
    """The installation behind a launcher whose family is already known."""
    real = os.path.realpath(mpirun)
    folder = os.path.dirname(real)
    if family == INTEL_MPI:  # its mpirun is a script that may start another MPI's Hydra
        real = f"{folder}/mpiexec.hydra"
    elif os.path.realpath(f"{folder}/mpirun") == real:  # Open MPI reads the name it is called by
        real = f"{folder}/mpirun"
    return Installation(family, version, os.path.dirname(folder), real)


def paths_for(mpirun: str, environment: Environment) -> dict[str, str]:
    """The search paths with which this launcher, and programs built for it, find their files."""
    return search_paths(own_folders(locate(mpirun).prefix), environment)


def _may_be_mvapichs(tool: str) -> bool:
    """Whether this `mpichversion` may be MVAPICH's, judged without running it.

    Running it loads the whole MPI, which can take longer than all the rest of a job's start.
    """
    with suppress(OSError), open(tool, "rb") as file:
        code = file.read()
        return b"MVAPICH" in code or code.startswith(b"#!")
    return False


def identify(mpirun: str, run: Callable[[list[str]], str]) -> Installation:
    folder = os.path.dirname(os.path.realpath(mpirun))
    said = run([mpirun, "--version"])
    if found := re.search(r"\((?:Open MPI|OpenRTE)\) (\d+)(\S*)", said):
        if int(found[1]) >= 4:
            return locate(mpirun, OPEN_MPI, found[1] + found[2])
    elif found := re.search(r"Intel\(R\) MPI Library.*Version (\S+)", said):
        return locate(mpirun, INTEL_MPI, found[1])
    elif found := re.search(r"HYDRA build details:\s+Version:\s+(\S+)", said):
        tool = f"{folder}/mpichversion"
        brand = _may_be_mvapichs(tool) and re.search(r"MVAPICH\S* Version:\s+(\S+)", run([tool]))
        return locate(mpirun, MVAPICH, brand[1]) if brand else locate(mpirun, MPICH, found[1])
    raise CondorMpiError(
        f"{mpirun} is not an MPI that condor-mpi can drive. Asked for its version, it said: "
        f"{' '.join(said.split())[:300] or 'nothing'}",
        next_step="point --mpi-prefix at Open MPI 4 or later, MPICH, MVAPICH or Intel MPI.",
    )


def adapter_for(mpi: Installation, place: Place) -> Adapter:
    if mpi.family == OPEN_MPI:
        from condor_mpi.mpi.openmpi import OpenMpi4, OpenMpi5, OpenMpi6

        known = {"4": OpenMpi4, "5": OpenMpi5}
        return known.get(mpi.version.partition(".")[0], OpenMpi6)(mpi, place)
    from condor_mpi.mpi.hydra import Hydra, IntelHydra

    return (IntelHydra if mpi.family == INTEL_MPI else Hydra)(mpi, place)
