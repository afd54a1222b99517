"""HTCondor's own `openmpiscript`, for benchmarks to compare with. It is fetched when first used."""

from __future__ import annotations

from pathlib import Path

from support.software.conda import conda_prefix
from support.software.mpis import MPIS

MPI = MPIS["openmpi4"]  # it cannot drive any other


def pool_config() -> str:
    return f"OPENMPI_INSTALL_PATH = {MPI.prefix}"


def script() -> Path:
    return next(conda_prefix("htcondor-utils", "htcondor-utils=25.7.2").rglob("openmpiscript"))
