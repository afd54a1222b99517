"""Grid Engine, inside a parallel environment with `control_slaves TRUE`.

A warning signal goes to every process of the job or only to the top process group, as the site
has chosen. Grid Engine suspends only the first host.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence

from condor_mpi.batch.direct import Direct, Hosts, count_slots
from condor_mpi.process.program import which


class GridEngine(Direct):
    name, own_prefix = "sge", "SGE_"
    may_warn_every_process = True
    suspends_only_node_0 = True

    @classmethod
    def is_here(cls, environment: Mapping[str, str]) -> bool:
        return "SGE_ROOT" in environment and "JOB_ID" in environment

    def job_number(self) -> str:
        task = self.environment.get("SGE_TASK_ID", "")
        return self.environment["JOB_ID"] + (f".{task}" if task.isdigit() else "")

    def read_hosts(self) -> Hosts:
        if "PE_HOSTFILE" not in self.environment:
            return [(os.uname().nodename, int(self.environment.get("NSLOTS", 1)))]
        with open(self.environment["PE_HOSTFILE"], encoding="utf-8") as file:
            return count_slots([(row[0], int(row[1])) for row in map(str.split, file) if row])

    def remote(self, host: str, command: Sequence[str]) -> list[str]:
        folders = (self.environment.get(name, "") for name in ("PATH", "SGE_BINARY_PATH"))
        qrsh = which("qrsh", ":".join((*folders, os.defpath))) or "qrsh"
        return [qrsh, "-inherit", "-nostdin", host, f"exec {shlex.join(command)}"]
