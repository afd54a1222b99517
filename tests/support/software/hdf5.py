"""Parallel HDF5 from conda-forge, with one build for each of the two binary interfaces of MPI."""

from __future__ import annotations

from pathlib import Path

from support.software.conda import conda_prefix
from support.software.mpis import Mpi

BUILDS = {"openmpi": "mpi_openmpi_h327c9cf_0", "mpich": "mpi_mpich_ha2c2bf8_1"}


def hdf5_prefix(family: str) -> Path:
    return conda_prefix(f"hdf5-{family}", f"hdf5=1.14.3={BUILDS[family]}")


def build_with_hdf5(mpi: Mpi, source: str) -> Path:
    """The program names its own MPI first, so HDF5 uses that one and not the one beside it."""
    prefix = hdf5_prefix("openmpi" if "openmpi" in mpi.name else "mpich")
    library = [f"{prefix}/lib/libhdf5.so", f"-Wl,-rpath,{prefix}/lib,--allow-shlib-undefined"]
    return mpi.build(source, f"-I{prefix}/include", *library)
