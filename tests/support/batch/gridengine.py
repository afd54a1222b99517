"""Debian's Grid Engine on two test hosts."""

from __future__ import annotations

import re
from pathlib import Path

from support.batch.cluster import FIRST, OTHER, Cluster
from support.hosts.host import Host
from support.software import layers
from support.software.product import VENV
from support.waiting import wait_until

_ROOT = {"SGE_ROOT": "/var/lib/gridengine", "SGE_CELL": "default"}


def gridengine_layer() -> Path:
    return layers.layer("gridengine", "gridengine-master", "gridengine-exec", "gridengine-client")


class GridEngine(Cluster):
    def __init__(self, *, signals_every_process: bool) -> None:
        super().__init__()
        self.signals_every_process = signals_every_process

    def _install(self, host: Host) -> None:
        layers.install(gridengine_layer(), host)
        super()._install(host)
        host.preinstall(f"{_ROOT['SGE_ROOT']}/default/common/act_qmaster").write_text(f"{FIRST}\n")

    def start_daemons(self) -> None:
        self._daemon(FIRST, "sge_qmaster")
        wait_until(lambda: self.on(FIRST, "qconf", "-sh", check=False).stdout, 60, "sge_qmaster")
        self.on(FIRST, "qconf", "-ah", OTHER)
        self.on(FIRST, "qconf", "-as", f"{FIRST},{OTHER}")
        self._edit("-msconf", schedule_interval="0:0:1", flush_submit_sec=1)
        self._edit("-ap mpi", slots=99, allocation_rule=2, control_slaves="TRUE")
        self._edit(
            "-aq all.q",
            hostlist=f"{FIRST} {OTHER}",
            slots=2,
            pe_list="mpi",
            load_thresholds="NONE",
            shell="/bin/sh",
        )
        self._edit(
            "-mconf",
            reporting_params="accounting=true accounting_flush_time=00:00:00",
            load_report_time="0:0:1",
            execd_params=f"ENABLE_ADDGRP_KILL={self.signals_every_process}".upper(),
        )
        for host in (FIRST, OTHER):
            self._daemon(host, "sge_execd")

    def _daemon(self, host: str, name: str) -> None:
        self.on(host, "sh", "-c", f"{name} </dev/null >/var/log/{name} 2>&1", env=_ROOT)

    def _edit(self, what: str, **settings: object) -> None:
        """qconf opens an editor, and takes the file only if its time has changed."""
        edits = "".join(f" -e 's|^{name} .*|{name} {value}|'" for name, value in settings.items())
        editor = self.path(FIRST, "/usr/local/bin/edit")
        editor.write_text(f'#!/bin/sh\nsed -i {edits} "$1" && touch -d tomorrow "$1"\n')
        editor.chmod(0o755)
        self.on(FIRST, "qconf", *what.split(), env={"EDITOR": str(self.inside(editor))})

    def qsub(self, job_dir: Path, script: str, *, notify: int = 0) -> str:
        """Returns the job's number. `notify` is how many seconds of warning it asks for."""
        (job_dir / "job.sh").write_text(f"#!/bin/sh\nPATH={VENV}/bin:$PATH\n{script}\n")
        options = ["-pe", "mpi", "4", "-masterq", f"all.q@{FIRST}", "-cwd", "-j", "y", "-o", "out"]
        if notify:
            self.on(FIRST, "qconf", "-mattr", "queue", "notify", notify, "all.q")
            options.append("-notify")
        return self.as_user("qsub", "-terse", *options, "job.sh", cwd=job_dir).stdout.strip()

    def is_idle(self) -> bool:
        return not (self.as_user("qstat").stdout or self.job_processes())

    def accounting(self, job: str) -> list[dict[str, str]]:
        """Wait for the job to end; returns a record for each task, the job script's last."""
        wait_until(lambda: not self.as_user("qstat").stdout, 90, "the job to end")
        text = wait_until(lambda: self.as_user("qacct", "-j", job, check=False).stdout, 60, "qacct")
        return [dict(re.findall(r"(?m)^(\w+) +(\S+)", part)) for part in text.split("=\n")[1:]]
