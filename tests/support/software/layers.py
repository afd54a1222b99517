"""More Debian packages for some hosts, without another image."""

from __future__ import annotations

import tempfile
from pathlib import Path

from support.hosts.host import Host
from support.software.cache import CACHE, cached, run_tool
from support.software.image import STABLE, image

_INSTALL = """
    image=$1 upper=$2 temporary=$3 && shift 3
    cd "$temporary" && mkdir work root
    mount -t overlay overlay -o "lowerdir=$image,upperdir=$upper,workdir=$temporary/work" root
    mount -t proc proc root/proc
    mount --rbind /dev root/dev
    for path in run tmp var/lib/apt/lists var/cache/apt; do mount -t tmpfs tmpfs root/$path; done
    # apt needs this machine's way of resolving names, and no daemon may start here.
    hostname localhost
    printf '#!/bin/sh\\nexit 101\\n' >root/usr/sbin/policy-rc.d
    chmod +x root/usr/sbin/policy-rc.d
    cp /etc/hosts /etc/resolv.conf root/etc
    echo 'hosts: files dns' >nsswitch && mount --bind nsswitch root/etc/nsswitch.conf
    export DEBIAN_FRONTEND=noninteractive
    chroot root apt-get update -qq
    chroot root apt-get install -y -qq --no-install-recommends "$@"
    rm root/etc/hosts root/etc/resolv.conf
"""


def layer(name: str, *packages: str) -> Path:
    """Return a folder with all that installing `packages` changes in the image."""

    def build(folder: Path) -> None:
        folder.mkdir()
        with tempfile.TemporaryDirectory(dir=CACHE) as temporary:
            words = [image(STABLE), folder, temporary, *packages]
            run_tool("unshare", "--mount", "--uts", "sh", "-ec", _INSTALL, "sh", *words)
        (folder / "etc/hosts").unlink()  # the mark of a removed file; each host gets its own

    return cached(CACHE / name, (str(image(STABLE)), packages, _INSTALL), build)


def install(folder: Path, host: Host) -> None:
    """Call this before anything else is put on the host."""
    run_tool("cp", "-a", f"{folder}/.", host.preinstall("/any").parent)
