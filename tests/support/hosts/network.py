"""A pool's switch. It has no route out, and no name that could clash with another pool's."""

from __future__ import annotations

import subprocess
from pathlib import Path

from support.hosts.host import Host
from support.software.cache import run_tool

# The switch is a process that holds a network namespace. It outlives a killed harness just long
# enough to remove the pool's folder, which the dying hosts may still be writing to.
_SWITCH = """
echo ready; cat
for attempt in 1 2 3 4 5; do rm -rf --one-file-system "$1" && break; sleep 1; done
"""


class Switch:
    def __init__(self, pool_folder: Path) -> None:
        self._process = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", _SWITCH, "switch", pool_folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        if self._process.stdout.readline() != b"ready\n":
            raise RuntimeError("cannot make a network namespace: `unshare --net` failed")
        _ip(self._process.pid, "link add br0 up type bridge")

    def connect(self, host: Host) -> None:
        cable = f"type veth peer name eth0 netns {host.init_pid}"
        _ip(self._process.pid, f"link add name {host.name} up master br0 {cable}")
        address = f"addr add {host.address}/24 dev eth0"
        _ip(host.init_pid, address, "link set eth0 up", "link set lo up")

    def set_cable(self, host: str, *, plugged: bool) -> None:
        _ip(self._process.pid, f"link set dev {host} {'up' if plugged else 'down'}")

    def close(self) -> None:
        self._process.communicate()


def _ip(pid: int, *commands: str) -> None:
    run_tool("nsenter", f"--target={pid}", "--net", "ip", "-batch", "-", stdin="\n".join(commands))
