"""One look at the companion's jobs, and whatever helps them then.

It is a process of its own, because the bindings block all threads while they wait for a daemon.
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import ClassAd, value
from condor_mpi.access.scheduling import failing_hosts, kept_claims, turns
from condor_mpi.access.scheduling.due import PATIENCE


def _give_next_turn(ours: str, folder: Path) -> None:
    if turns.are_needed():
        with turns.lock(folder, wait=True):
            if idle := turns.idle_jobs(ours):
                turns.show_only(ours, turns.whose_turn(idle))


def _first_waiting(ours: str) -> ClassAd | None:
    """None while another user has an idle parallel job, for which the slots may be kept."""
    if schedd.queued(f"{turns.IDLE_PARALLEL} && !({ours})", ["JobStatus"]):
        return None
    if parallel := turns.idle_jobs(ours):
        return turns.whose_turn(parallel)
    single = f"JobUniverse != {schedd.PARALLEL} && JobStatus == {schedd.IDLE}"
    return next(iter(schedd.queued(f"{ours} && {single}")), None)


def _release_kept_claims(ours: str, folder: Path) -> None:
    job = _first_waiting(ours)
    if job is None or time.time() - value(job, "EnteredCurrentStatus", 0) < PATIENCE:
        return
    if kept := kept_claims.worth_releasing(job):
        try:
            with turns.lock(folder, wait=True):
                if turns.are_needed():
                    turns.show_only(ours, None)
                kept_claims.release(kept, job, folder)
        finally:
            _give_next_turn(ours, folder)
            schedd.reschedule()


def review(folder: Path, ours: str, queue_changed: bool, restarted: list[str]) -> None:
    """`ours` is a constraint, and `restarted` has the numbers of clusters."""
    if queue_changed:
        _give_next_turn(ours, folder)
    for cluster in restarted:
        for job in schedd.queued(f"{ours} && ClusterId == {cluster}"):
            failing_hosts.avoid_failing_hosts(job)
    _release_kept_claims(ours, folder)


if __name__ == "__main__":
    review(Path(sys.argv[1]), sys.argv[2], sys.argv[3] == "changed", sys.argv[4:])
