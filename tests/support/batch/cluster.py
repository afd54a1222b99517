"""Two test hosts under another batch system than HTCondor."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from support.hosts.pool import Pool
from support.hosts.processes import Process
from support.software.image import STABLE, USERS
from support.software.product import SOURCE
from support.waiting import WaitTimeout, wait_until

T = TypeVar("T")
FIRST, OTHER = "ap", "ep1"
# A program whose ranks ignore what they can, and each leave a daemon that does the same.
DAEMONIZING = (
    """sh -c 'trap "" TERM USR1 USR2; (setsid sleep 600 &)"""
    """; : >ready.$CONDOR_MPI_RANK; exec sleep 600'"""
)


class Cluster(Pool):
    """Jobs have two slots on each host. Homes are shared, and only `ap` has `condor-mpi`.

    A job's stdout and stderr go to the file `out` in its directory.
    """

    def __init__(self) -> None:
        # The testing suite has no Grid Engine.
        super().__init__(hosts=1, shared_filesystem=True, suite=STABLE)

    def _start_condor(self) -> None:
        self.on(FIRST, "python3", "-m", "compileall", "-q", SOURCE / "condor_mpi", check=False)
        self.start_daemons()

    def start_daemons(self) -> None:
        raise NotImplementedError

    def job_processes(self) -> list[Process]:
        return [p for p in self.processes(FIRST, OTHER) if p.uid == USERS["submitter"]]

    def rank_states(self) -> list[str]:
        return [p.state for p in self.job_processes() if "CONDOR_MPI_RANK" in p.environ]

    def await_ranks(self, job_dir: Path) -> None:
        """Wait for the four ranks to create `ready.RANK`."""
        self.expect(job_dir, lambda: len(list(job_dir.glob("ready.*"))) == 4, "four ranks")

    def await_no_process(self, job_dir: Path) -> None:
        self.expect(job_dir, lambda: not self.job_processes(), "every process to end")

    def expect(self, job_dir: Path, condition: Callable[[], T], what: str) -> T:
        try:
            return wait_until(condition, 90, what)
        except WaitTimeout as error:
            output = [path.read_text() for path in job_dir.glob("out")]
            table = [f"{p.host} {p.pid} {p.state} {p.argv}"[:200] for p in self.job_processes()]
            raise WaitTimeout("\n".join([str(error), *output, *table])) from None


def signals_logged(job_dir: Path) -> list[list[str]]:
    """What each rank of `tests/support/programs/warned.c` has received."""
    return [path.read_text().split() for path in sorted(job_dir.glob("got.*"))]
