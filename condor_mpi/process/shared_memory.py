"""Remove the segments of shared memory that an MPI leaves behind when its ranks are killed."""

from __future__ import annotations

import os
from contextlib import suppress

from condor_mpi.lean import re

SHARED = "/dev/shm"
_MPI_SEGMENT = (
    r"mpich_|mvp_|ib_shmem|ib_pool|slot_shmem|Intel_MPI_|ucx_shm_|psm[23]?_|fi_shm_|vader_|"
    r"sm_segment|osc_(sm|rdma)|open_mpi"
)


def shared_segments() -> set[str]:
    return set(os.listdir(SHARED)) if os.access(SHARED, os.R_OK) else set()


def remove_abandoned_segments(older: set[str]) -> None:
    """Remove the shared memory that a killed MPI left. The `older` segments stay."""
    remove_segments({name for name in shared_segments() - older if re.match(_MPI_SEGMENT, name)})


def remove_segments(names: set[str]) -> None:
    """Remove those of these segments that our account owns and that no process uses.

    Other jobs may share /dev/shm, and even our account.
    """
    if names:
        from condor_mpi.process import tree

        for name in names - tree.shared_memory_in_use():
            with suppress(OSError):
                if os.stat(f"{SHARED}/{name}").st_uid == os.getuid():
                    os.unlink(f"{SHARED}/{name}")
