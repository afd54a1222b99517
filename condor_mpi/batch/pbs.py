"""Torque, OpenPBS and PBS Professional.

They signal only the job's session, and follow TERM with KILL within seconds.
`node/boot/watchdog.py` deals with the processes that this leaves behind.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from condor_mpi.batch.direct import Direct, Hosts, count_slots
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.process.program import which

_USUAL_FOLDERS = "/opt/pbs/bin:/usr/local/bin:/usr/bin"


class Pbs(Direct):
    name, own_prefix = "pbs", "PBS_"

    @classmethod
    def is_here(cls, environment: Mapping[str, str]) -> bool:
        return "PBS_JOBID" in environment and "PBS_NODEFILE" in environment

    def job_number(self) -> str:
        return self.environment["PBS_JOBID"].partition(".")[0].replace("[", ".").rstrip("]")

    def read_hosts(self) -> Hosts:
        with open(self.environment["PBS_NODEFILE"], encoding="utf-8") as file:
            return count_slots([(host, 1) for host in file.read().split()])

    def chosen(self) -> set[str]:
        """Leave out OMP_NUM_THREADS if PBS set it, and it would overload the host.

        Without `ompthreads`, PBS sets it and NCPUS to all of a host's CPUs, for each rank.
        """
        threads = self.environment.get("OMP_NUM_THREADS", "")
        by_pbs = threads.isdecimal() and threads == self.environment.get("NCPUS")
        if by_pbs and int(threads) * self.cpus > len(os.sched_getaffinity(0)):
            return super().chosen() - {"OMP_NUM_THREADS"}
        return super().chosen()

    def remote(self, host: str, command: Sequence[str]) -> list[str]:
        search = f"{self.environment.get('PATH', os.defpath)}:{_USUAL_FOLDERS}"
        if tmrsh := which("pbs_tmrsh", search):
            return [tmrsh, host, *command]
        if pbsdsh := which("pbsdsh", search):  # Torque's, since PBS would have pbs_tmrsh
            return [pbsdsh, "-h", host, *command]
        raise CondorMpiError(
            "neither pbs_tmrsh nor pbsdsh is on PATH, so the other hosts cannot be reached.",
            next_step="add the batch system's bin directory to PATH in the job script.",
        )
