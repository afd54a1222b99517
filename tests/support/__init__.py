"""Real multi-host HTCondor pools for tests and benchmarks; `docs/testing.md` is the guide."""

from support.hosts.pool import Pool
from support.hosts.processes import Process
from support.jobs import events
from support.jobs.job import Job, Result
from support.software.image import MELT_EXAMPLE
from support.software.mpis import CONDA_MPIS, MPIS, Mpi
from support.waiting import WaitTimeout, wait_until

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
