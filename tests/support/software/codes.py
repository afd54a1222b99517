"""Real simulation codes from conda-forge, as they are packaged. Each prefix has its own MPICH."""

from __future__ import annotations

from pathlib import Path

from support.software.conda import conda_prefix

CODES = {"meep": "pymeep=1.34.0=mpi_mpich_py312*", "openfoam": "openfoam=2412"}


def code_prefix(name: str) -> Path:
    return conda_prefix(name, CODES[name])
