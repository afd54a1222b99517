"""Debian's Slurm beside HTCondor, on the same test hosts."""

from __future__ import annotations

from support.hosts.host import Host
from support.hosts.pool import Pool
from support.software import layers
from support.waiting import wait_until

_CONFIGURATION = """
ClusterName=test
SlurmctldHost=ap
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
NodeName={hosts} CPUs={cpus}
PartitionName=all Nodes=ALL Default=YES
"""


class SlurmPool(Pool):
    """Slurm has as many CPUs on each host as HTCondor's slots have together."""

    def _install(self, host: Host) -> None:
        layers.install(layers.layer("slurm", "slurmctld", "slurmd", "slurm-client"), host)
        super()._install(host)
        fields = {"hosts": ",".join(self.execute_hosts), "cpus": self.slots * self.cpus}
        host.preinstall("/etc/slurm/slurm.conf").write_text(_CONFIGURATION.format(**fields))
        host.preinstall("/etc/slurm/cgroup.conf").write_text("CgroupPlugin=disabled\n")

    def _start_condor(self) -> None:
        def idle() -> list[str]:
            return self.on("ap", "sinfo", "-hNt", "idle", "-o", "%N", check=False).stdout.split()

        super()._start_condor()
        for host in self.hosts:
            daemon = "slurmctld" if host == "ap" else "slurmd"
            self.on(host, "sh", "-c", f"{daemon} -D </dev/null >/var/log/{daemon} 2>&1 &")
        wait_until(lambda: idle() == self.execute_hosts, 60, "Slurm's hosts")
