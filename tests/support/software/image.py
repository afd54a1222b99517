"""The Debian root that a test host boots: no ssh and no DNS."""

from __future__ import annotations

import os
import subprocess
from functools import partial
from pathlib import Path

from support.software.cache import CACHE, SOFTWARE, cached, run_tool

# Debian's stable suite has HTCondor 23.9. Its testing suite has HTCondor 25 and Open MPI 6.
STABLE, TESTING = "trixie", "forky"
SUITE = os.environ.get("CONDOR_MPI_TEST_SUITE", STABLE)  # of every pool that names none
PACKAGES = """
    condor openmpi-bin libopenmpi-dev mpich libmpich-dev gcc libc6-dev python3 python3-venv procps
    mount iproute2 nftables lammps lammps-examples bubblewrap environment-modules
""".split()  # noqa: SIM905

USERS = {"submitter": 1500, "colleague": 1501}
SLOT_USERS = {f"slot{number}": 1600 + number for number in range(1, 9)}
DEBIAN_MPICH = Path("/opt/debian-mpich")
MELT_EXAMPLE = Path("/usr/share/lammps/examples/melt/in.melt")

_ADD_USERS = "\n".join(
    f"useradd --uid {uid} --shell /bin/bash {name}" for name, uid in {**USERS, **SLOT_USERS}.items()
)
_CUSTOMIZE = f"""
{_ADD_USERS}
# Debian's Open MPI depends on an ssh client.
rm -f /usr/bin/ssh* /usr/bin/scp /usr/bin/sftp /usr/bin/rsh /usr/bin/slogin
sed -i 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf
rm -f /etc/resolv.conf
find /usr/share/lammps/examples -mindepth 1 -maxdepth 1 ! -name melt -exec rm -r {{}} +
test -f {MELT_EXAMPLE}
mkdir -p {SOFTWARE} {DEBIAN_MPICH}/bin
cd {DEBIAN_MPICH}/bin
for name in mpirun mpiexec mpicc; do ln -s /usr/bin/$name.mpich $name; done
ln -s /usr/bin/mpiexec.hydra /usr/bin/hydra_pmi_proxy /usr/bin/mpichversion .
"""


def image(suite: str = SUITE) -> Path:
    return cached(CACHE / f"image-{suite}", (PACKAGES, _CUSTOMIZE), partial(_build, suite))


def debian_python(suite: str = SUITE) -> str:
    """The name of the image's own Python, such as `python3.13`."""
    return (image(suite) / "usr/bin/python3").readlink().name


def _build(suite: str, root: Path) -> None:
    # In a mount namespace of its own, an interrupted build leaves nothing mounted.
    options = ["--variant=apt", f"--include={','.join(PACKAGES)}"]
    # mmdebstrap does not inherit how this machine's own apt treats the dates of a mirror's index.
    own = subprocess.check_output(["apt-config", "dump", "Acquire::Check-Valid-Until"], text=True)
    options += [f"--aptopt={line}" for line in own.splitlines()]
    run_tool("unshare", "--mount", "mmdebstrap", *options, suite, root)
    run_tool("chroot", root, "sh", "-e", stdin=_CUSTOMIZE)


def run_in_image(*command: object, writable: Path, suite: str = SUITE) -> None:
    """Run a command in the image with no pool; it sees `SOFTWARE`, and starts in `writable`."""
    script = """
        root=$1 software=$2 writable=$3 && shift 3
        mount --bind "$software" "$root$software"
        mount --bind "$writable" "$root/mnt"
        mount --rbind /dev "$root/dev"
        mount -t tmpfs tmpfs "$root/tmp"
        exec chroot "$root" env -i -C /mnt HOME=/tmp PATH=/usr/bin "$@"
    """
    SOFTWARE.mkdir(parents=True, exist_ok=True)
    run_tool(
        "unshare", "--mount", "sh", "-ec", script, "sh", image(suite), SOFTWARE, writable, *command
    )
