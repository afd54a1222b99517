"""What is known to be wrong with parallel jobs in some releases of HTCondor."""

from __future__ import annotations

import re

from condor_mpi.access.htcondor.schedd import ClassAd, value

Version = tuple[int, ...]
CRASH_WITH_IDLE_JOBS = "its schedd can crash when a parallel job starts while another is idle"
# Each row has a fault, the first release that may have it, and the first fixed one of each series.
_FAULTS: tuple[tuple[str, Version, tuple[Version, ...]], ...] = (
    (CRASH_WITH_IDLE_JOBS, (10, 2), ((23, 0, 25), (23, 10, 25), (24, 0, 8), (24, 8, 1))),
    ("its schedd may crash when a node of a parallel job cannot start", (25, 1), ((25, 11, 0),)),
    ("RemoteUserCpu is wrong for parallel jobs (use `condor-mpi report`)", (), ((24, 0, 20),)),
)


def version_of(schedd: ClassAd) -> Version:
    """The schedd's HTCondor version. Empty if the ad does not say."""
    found = re.search(r"\d+\.\d+\.\d+", value(schedd, "CondorVersion", ""))
    return tuple(map(int, found[0].split("."))) if found else ()


def forgets_parallel_jobs(version: Version) -> bool:
    """Whether a restarted schedd of this version never starts the parallel jobs queued before."""
    return version[:2] in ((25, 13), (25, 14))


def known_faults(version: Version) -> dict[str, tuple[Version, ...]]:
    """The faults that this version has, each with the releases that fix it."""

    def mended(releases: tuple[Version, ...]) -> bool:
        return version >= releases[-1] or any(
            r[:2] == version[:2] and r <= version for r in releases
        )

    return {text: fixes for text, since, fixes in _FAULTS if version >= since and not mended(fixes)}
