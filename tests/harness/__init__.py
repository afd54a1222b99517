"""Real multi-host HTCondor pools for tests and benchmarks; `docs/testing.md` is the guide."""

from . import events
from .image import MELT_EXAMPLE
from .job import Job, Result
from .mpis import CONDA_MPIS, MPIS, Mpi
from .pool import Pool
from .processes import Process
from .waiting import WaitTimeout, wait_until

__all__ = [
    "CONDA_MPIS",
    "MELT_EXAMPLE",
    "MPIS",
    "Job",
    "Mpi",
    "Pool",
    "Process",
    "Result",
    "WaitTimeout",
    "events",
    "wait_until",
]
