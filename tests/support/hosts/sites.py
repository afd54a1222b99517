"""Pools with untidy networks, and software that few tests need."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from support.hosts.host import Host
from support.hosts.pool import Pool
from support.software.cache import SOFTWARE, cached, run_tool
from support.software.conda import apptainer
from support.software.image import debian_python

_MPI4PY, _MPICH = "mpi4py==4.1.1", "mpich==5.0.1"
SYSTEM_FOLDERS = "/usr /etc /bin /lib /lib64 /opt"


class UntidyPool(Pool):
    """Two execute hosts, each with a `docker0` at one address, a dead end and wrong host names.

    Both also have `fast0`, on 10.88.0.0/24, which HTCondor does not use.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(2, **options)

    def _start_condor(self) -> None:
        for number, name in enumerate(self.execute_hosts, 2):
            commands = [
                "link add docker0 up type veth peer name veth0",
                "addr add 172.17.0.1/16 dev docker0",
                "link add admin0 up type veth peer name veth1",
                f"addr add 10.1.0.{number}/24 dev admin0",
                "link set veth0 up",
                "link set veth1 up",
                "link add fast0 link eth0 up type macvlan",
                f"addr add 10.88.0.{number}/24 dev fast0",
            ]
            self.on(name, "ip", "-batch", "-", input="\n".join(commands))
        super()._start_condor()
        names = f"127.0.0.1 localhost\n{self.hosts['ap'].address} ap\n"
        self.path("ep1", "/etc/hosts").write_text(f"{names}127.0.1.1 ep1\n172.17.0.1 ep2\n")
        self.path("ep2", "/etc/hosts").write_text(names)


class Ipv6Pool(Pool):
    """Two execute hosts that have IPv4 on loopback only."""

    def __init__(self) -> None:
        super().__init__(2, config="ENABLE_IPV4 = false\nENABLE_IPV6 = true")

    def _install(self, host: Host) -> None:
        for number, each in enumerate(self.hosts.values(), 1):
            each.address = f"fd77::{number}"
        super()._install(host)

    def _start_condor(self) -> None:
        for name, host in self.hosts.items():  # without the wait for a duplicate address
            again = (
                f"addr del {host.address}/24 dev eth0\naddr add {host.address}/64 dev eth0 nodad"
            )
            self.on(name, "ip", "-batch", "-", input=again)
        super()._start_condor()


class ContainerPool(Pool):
    """Two execute hosts that have Apptainer, and their own root as the image `/srv/root`.

    If `is_forced`, they run every job in that. Each container sees the host's folders `lent`.
    """

    def __init__(self, suite: str, is_forced: bool = True, lent: str = "") -> None:
        settings = f"""
            SINGULARITY = /usr/bin/apptainer
            SINGULARITY_JOB = {is_forced}
            {'SINGULARITY_IMAGE_EXPR = "/srv/root"' * is_forced}
            PERIODIC_EXPR_INTERVAL = 2
            SINGULARITY_USE_LAUNCHER = true
            SINGULARITY_BIND_EXPR = "{SOFTWARE} {lent}"
        """
        super().__init__(2, config=settings, suite=suite)

    def _start_condor(self) -> None:
        for name in self.execute_hosts:
            tools = apptainer().parent
            script = f"""
                touch /etc/resolv.conf
                start='APPTAINER_UNSQUASH=1 PATH={tools}:$PATH exec apptainer "$@"'  # needs no FUSE
                printf '#!/bin/sh\\n%s' "$start" >/usr/bin/apptainer
                chmod 755 /usr/bin/apptainer
                mkdir -p /srv/root /.singularity.d/actions
                ln -s /bin/true /.singularity.d/actions/test
                mount --bind / /srv/root
                # Debian leaves out the image with which HTCondor tests a host.
                cd /usr/libexec/condor
                apptainer build exit_37.sif singularity_test_sandbox
            """
            self.on(name, "sh", "-ec", script)
        super()._start_condor()


def small_image(path: Path) -> None:
    """A folder, or a `.sif`. It has a file `/mark`, and needs the host's `SYSTEM_FOLDERS`."""
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o755)
        for folder in (*SYSTEM_FOLDERS.split(), "/tmp", "/var/tmp", "/scratch"):
            os.makedirs(root + folder)
        Path(root, "mark").write_text("in the image\n")
        kind = [] if path.suffix else ["--sandbox"]
        search_path = f"PATH={apptainer().parent}:/usr/bin:/bin"
        run_tool("env", search_path, apptainer(), "build", *kind, path, root)


def mpi4py() -> Path:
    """Return a PYTHONPATH for `debian_python()`, on every host."""

    version = debian_python().removeprefix("python")

    def build(folder: Path) -> None:
        only = ["--python-version", version, "--only-binary", ":all:", "--no-deps"]
        run_tool(sys.executable, "-m", "pip", "install", "--target", folder, *only, _MPI4PY)

    return cached(SOFTWARE / "wheel-mpi4py", (_MPI4PY, version), build)


def mpich_wheel() -> Path:
    """Return the prefix of an MPI that can be moved."""

    def build(prefix: Path) -> None:
        options = ["--ignore-installed", "--prefix", prefix]
        run_tool(sys.executable, "-m", "pip", "install", *options, _MPICH)

    return cached(SOFTWARE / "wheel-mpich", _MPICH, build)
