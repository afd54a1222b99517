"""Look for a full disk or a broken network link. A program that fails of one seldom says so."""

from __future__ import annotations

import os
from contextlib import suppress

from condor_mpi.batch.site import Site
from condor_mpi.model.errors import Problem
from condor_mpi.node.net import interfaces


def diagnose(site: Site, interface: str, link_changes_at_start: bytes) -> Problem | None:
    for folder, advice in (site.scratch, site.more_scratch), (site.workdir, "make room there"):
        with suppress(OSError):
            disk = os.statvfs(folder)
            if disk.f_blocks and disk.f_bavail * disk.f_frsize < 1 << 20:
                return Problem(
                    f"Less than 1 MiB was free in {folder} on {site.host}.", f"{advice}."
                )
    if interfaces.link_changes(interface) != link_changes_at_start:
        return Problem(f"The network link {interface} of {site.host} went down during the job.")
    return None
