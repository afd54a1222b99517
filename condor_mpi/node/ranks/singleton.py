"""Find the MPI program among the processes of a rank that has not contacted its launcher.

Such a program runs as a *singleton*, a world of one process. Reading the command finds most of
them. This finds those that the command hides, as a container's image does. Both functions block.
"""

from __future__ import annotations

import os
import re

from condor_mpi.model.values import shown
from condor_mpi.node.prepare.reading import asks_a_question, calls_mpi_init
from condor_mpi.process import procfs

_MPI_LIBRARY = re.compile(rb"/libmpi(ch)?\.so")


def mpi_program_below(rank: int, plain: set[str]) -> str:
    """`plain` gathers the executables that are no MPI programs, so that each is read once."""
    for pid in (rank, *procfs.descendants(rank)):
        command = os.fsdecode(procfs.read(f"{pid}/cmdline")).split("\0")
        if not command[0] or asks_a_question(command):
            continue
        if (command[0] not in plain and calls_mpi_init(f"/proc/{pid}/exe")) or _is_cut_off(pid):
            return shown(command[0])
        plain.add(command[0])
    return ""


def _is_cut_off(pid: int) -> bool:
    """An interpreter may load an MPI and never start it. So it must also lack our variables."""

    def has_mpi() -> bool:
        return bool(_MPI_LIBRARY.search(procfs.read(f"{pid}/maps")))

    # A process that ends meanwhile has no variables either.
    return has_mpi() and "PMI_FD" not in procfs.environment(pid) and has_mpi()
