"""A stand-in for OpenPBS and Torque, which Debian does not package, on two test hosts.

Both signal only the processes that are still in a task's session.

| | OpenPBS | Torque |
|---|---|---|
| Remote start | `pbs_tmrsh` | `pbsdsh -h` |
| `qdel`, first host | TERM, and KILL after the delay | the same |
| `qdel`, other hosts | only KILL, when the delay ends | TERM and KILL at once |
| Suspension | STOP everywhere | TSTP on the first host, then STOP everywhere |
"""

from __future__ import annotations

import contextlib
import os
import subprocess
from pathlib import Path

from support.batch.cluster import FIRST, OTHER, Cluster
from support.hosts.host import Host
from support.hosts.processes import Process
from support.software.product import VENV
from support.waiting import wait_until

_PROGRAMS = Path(__file__).with_name("pbs_programs.py")
_TMPDIR = "/var/tmp/pbs.7.ap"
_MOM = "/usr/sbin/pbs_mom"


class Pbs(Cluster):
    """It runs one job at a time."""

    def __init__(self, *, torque: bool) -> None:
        super().__init__()
        self.torque = torque
        self._moms: list[subprocess.Popen] = []

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        for process in self._moms:
            process.wait()

    def _install(self, host: Host) -> None:
        super()._install(host)
        for path in (_MOM, "/usr/local/bin/pbsdsh" if self.torque else "/opt/pbs/bin/pbs_tmrsh"):
            host.preinstall(path).write_bytes(_PROGRAMS.read_bytes())
            host.preinstall(path).chmod(0o755)

    def start_daemons(self) -> None:
        """Each job gets its own."""

    def job_processes(self) -> list[Process]:
        return [process for process in super().job_processes() if _MOM not in process.argv]

    def qsub(self, job_dir: Path, script: str) -> None:
        self._sockets = self.shared_dir()
        (job_dir / "nodes").write_text(f"{FIRST}\n{FIRST}\n{OTHER}\n{OTHER}\n")
        (job_dir / "job.sh").write_text(f"PATH={VENV}/bin:$PATH\ncd $PBS_O_WORKDIR\n{script}\n")
        env = {"PBS_JOBID": "7.ap", "PBS_O_WORKDIR": job_dir, "PBS_SOCKETS": self._sockets}
        env.update(PBS_ENVIRONMENT="PBS_BATCH", TMPDIR=_TMPDIR)
        if not self.torque:  # as for whole hosts, with `mpiprocs=2` and no `ompthreads`
            env["NCPUS"] = env["OMP_NUM_THREADS"] = os.cpu_count()
        with open(job_dir / "out", "a") as out:
            for host, own in ((FIRST, {"PBS_NODEFILE": job_dir / "nodes"}), (OTHER, {})):
                self.on(host, "mkdir", _TMPDIR, user="submitter")
                command = self.command(host, _MOM, user="submitter", env={**env, **own})
                self._moms.append(subprocess.Popen(command, stdout=out, stderr=out))
                wait_until((self._sockets / host).exists, 60, "pbs_mom")
        start = ["pbsdsh", "-h"] if self.torque else ["/opt/pbs/bin/pbs_tmrsh"]
        words = [*start, FIRST, "/bin/sh", job_dir / "job.sh"]
        self._job = subprocess.Popen(self.command(FIRST, *words, env=env))

    def _signal(self, name: str, *hosts: str) -> None:
        for host in hosts:
            with contextlib.suppress(FileNotFoundError):
                sessions = (self._sockets / f"{host}.sessions").read_text().split()
                self.on(host, "pkill", f"-{name}", "--session", ",".join(sessions), check=False)

    def _kill(self, *hosts: str) -> None:
        """What survives must do without the job's temporary folder from the first moment."""
        for host in hosts:
            self.on(host, "rm", "-rf", _TMPDIR, check=False)
        self._signal("KILL", *hosts)

    def wait(self, timeout: float = 90) -> int:
        """Returns the script's exit code. Its end is the end of every task."""
        try:
            return self._job.wait(timeout)
        finally:
            self._kill(FIRST, OTHER)

    def qdel(self, kill_delay: float) -> int:
        self._signal("TERM", FIRST)
        if self.torque:
            self._signal("TERM", OTHER)
            self._kill(OTHER)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(kill_delay)
        return self.wait()

    def suspend(self) -> None:
        if self.torque:
            self._signal("TSTP", FIRST)
        self._signal("STOP", FIRST, OTHER)

    def resume(self) -> None:
        self._signal("CONT", FIRST, OTHER)
