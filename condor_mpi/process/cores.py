"""Which CPUs each rank of a node is bound to."""

from __future__ import annotations

import os
from collections.abc import Sequence


def physical_cores() -> list[list[int]]:
    """The CPUs that we may use, grouped by core, socket after socket."""
    cores: dict[tuple[int, ...], list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        try:
            place = tuple(_topology(cpu, part) for part in ("physical_package_id", "core_id"))
        except (OSError, ValueError):
            place = (0, cpu)
        cores.setdefault(place, []).append(cpu)
    return [cores[place] for place in sorted(cores)]


def _topology(cpu: int, part: str) -> int:
    with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/{part}", "rb") as file:
        return int(file.read())


def share_out(cores: Sequence[Sequence[int]], ranks: int, threads: int) -> list[list[int]]:
    """The CPUs of each rank: whole cores if there are enough, or else single hardware threads.

    If those are too few as well, every rank gets an empty list.
    """
    for units in (cores, [[cpu] for core in cores for cpu in core]):
        if ranks * threads <= len(units):
            stride = len(units) // ranks  # spreads a few ranks over all sockets
            starts = range(0, ranks * stride, stride)
            return [[cpu for unit in units[at : at + threads] for cpu in unit] for at in starts]
    return [[] for _ in range(ranks)]
