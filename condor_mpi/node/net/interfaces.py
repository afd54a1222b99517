"""Which of a host's addresses the job uses. No name is ever looked up."""

from __future__ import annotations

import array
import fcntl
import os
import struct
from collections.abc import Sequence
from contextlib import suppress

from condor_mpi.lean import socket
from condor_mpi.model.errors import UsageError
from condor_mpi.model.hints import Callable
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import some

_SIOCGIFCONF = 0x8912
_IFREQ = 40
_FABRICS = ("/sys/class/infiniband", "/sys/class/cxi")


class Address(NamedTuple):
    interface: str
    address: str


LOOPBACK = Address("lo", "127.0.0.1")


def addresses() -> list[Address]:
    """IPv4 first. Link-local IPv6 addresses are left out, as they mean nothing to another host."""
    found = []
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        table = array.array("B", bytes(_IFREQ * 1024))
        request = struct.pack("iP", len(table), table.buffer_info()[0])
        size = struct.unpack("iP", fcntl.ioctl(probe, _SIOCGIFCONF, request))[0]
        for name, raw in struct.iter_unpack("16s4x4s16x", table.tobytes()[:size]):
            found.append(Address(os.fsdecode(name.partition(b"\0")[0]), socket.inet_ntoa(raw)))
    with suppress(OSError), open("/proc/net/if_inet6", encoding="utf-8") as rows:
        for digits, *_, interface in map(str.split, rows):
            if not digits.startswith("fe80"):
                address = socket.inet_ntop(socket.AF_INET6, bytes.fromhex(digits))
                found.append(Address(interface, address))
    return found


def link_changes(interface: str) -> bytes:
    """Return a value that changes whenever the interface's link goes down or comes up."""
    with suppress(OSError), open(f"/sys/class/net/{interface}/carrier_changes", "rb") as file:
        return file.read()
    return b""


def has_fabric() -> bool:
    """Whether the host has a fast network, such as InfiniBand."""
    return any(os.path.isdir(folder) and os.listdir(folder) for folder in _FABRICS)


def _selects(wanted: str, candidate: Address) -> bool:
    import ipaddress

    try:
        network = ipaddress.ip_network(wanted.strip(), strict=False)
    except ValueError:
        return wanted.strip() == candidate.interface
    return ipaddress.ip_address(candidate.address) in network


def choose(
    available: Sequence[Address],
    wanted: str | None,
    batch_address: str,
    excluded: Callable[[], str],
) -> Address:
    """Pick the job's address: by --interface (`wanted`), or else preferably the batch system's.

    `excluded` returns the interfaces that the site keeps MPI off. It is called only if there is a
    choice to make.
    """
    if wanted:
        chosen = [one for one in available if any(_selects(w, one) for w in wanted.split(","))]
        if not chosen:
            have = some(f"{one.interface} ({one.address})" for one in available)
            raise UsageError(f"--interface {wanted} matches none of this host's: {have}.")
        return min(chosen, key=lambda one: one.address != batch_address)
    real = [one for one in available if one.interface != "lo"]
    own = [one for one in available if one.address == batch_address]
    if own and (own[0] not in real or len({one.interface for one in real}) == 1):
        return own[0]
    barred = excluded().split(",")
    allowed = [one for one in (*own, *real) if not any(_selects(b, one) for b in barred)]
    return next(iter((*allowed, *own, *real)), LOOPBACK)
