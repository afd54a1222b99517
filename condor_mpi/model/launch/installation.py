"""An MPI as found on one node."""

from __future__ import annotations

from condor_mpi.model.tuples import NamedTuple

OPEN_MPI, MPICH, MVAPICH, INTEL_MPI = "Open MPI", "MPICH", "MVAPICH", "Intel MPI"
MPICH_KIN = f"{MPICH}, {MVAPICH} or {INTEL_MPI}"  # each can start the others' programs


class Installation(NamedTuple):
    family: str
    version: str
    prefix: str
    launcher: str

    @property
    def title(self) -> str:
        return f"{self.family} {self.version}"
