"""Fill in the nodes, CPUs and memory that the user left open."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence

from condor_mpi.access.htcondor.slots import Slot
from condor_mpi.model.errors import UsageError
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import shown

_MIB_PER_CPU = 2048
_MIB_STEP = 128  # a host that cuts slots to size rounds requests up to a multiple of this


def nodes_and_cpus(
    nodes: int | None, cpus: int | None, options: RunOptions, slots: Sequence[Slot]
) -> tuple[int, int]:
    threads = options.threads_per_rank or 1
    per_node = 1 if options.per_node else options.ranks_per_node
    if nodes is None:
        if options.ranks is None:
            raise UsageError(
                "the job's size is missing.",
                next_step="give the nodes and their CPUs, as in -N 3 -c 4, or the ranks, as in -n "
                "12.",
            )
        sizes = Counter(int(slot.amount("Cpus")) for slot in slots)
        usual = cpus or max(sizes, key=sizes.__getitem__, default=1)
        nodes = math.ceil(options.ranks / (per_node or max(1, usual // threads)))
    return nodes, cpus or threads * (per_node or math.ceil((options.ranks or 1) / nodes))


def default_memory(cpus: int, slots: Sequence[Slot]) -> int:
    """A node's memory in MiB: a fixed amount per CPU, but not so much as to rule out a slot."""
    shares = (
        slot.amount("Memory") / slot.amount("Cpus") for slot in slots if slot.amount("Cpus") >= cpus
    )
    total = int(cpus * min([_MIB_PER_CPU, *shares]))
    return total // _MIB_STEP * _MIB_STEP or max(total, 1)


def parse_size(option: str, text: str | None) -> int | None:
    """Return the size in MiB.

    A unit is required, because to HTCondor a bare number is MiB of memory, but KiB of disk.
    """
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmgt])(?:i?b)?", text.strip().lower(), re.ASCII)
    if not found or not float(found[1]):
        raise UsageError(f"{option} {shown(text)}: write a size with its unit, as in 512M or 4G.")
    return math.ceil(float(found[1]) * 1024.0 ** ("kmgt".index(found[2]) - 1))


def write_size(mib: int) -> str:
    return f"{mib}M" if mib % 1024 else f"{mib // 1024}G"
