"""Look once at the companion's jobs, and do whatever helps them to start.

That is to give jobs and groups their turns, to keep a group's members together, to avoid failing
hosts and to release kept slots. A review runs as a process of its own, because HTCondor's Python
bindings block all threads while they wait for an answer.
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

from condor_mpi.access.groups import cluster, members
from condor_mpi.access.groups import turns as group_turns
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import ClassAd, value
from condor_mpi.access.scheduling import failing_hosts, kept_claims, turns
from condor_mpi.access.scheduling.due import PATIENCE

_MOST_LOOKED_AT = 50


def _give_next_turn(ours: str, folder: Path) -> None:
    with turns.lock(folder, wait=True):
        if not turns.are_needed(ours):
            turns.show_all(ours)
        elif idle := turns.idle_jobs(ours):
            job = turns.whose_turn(idle)
            turns.show_only(ours, idle[0] if job is None else job)


def _first_waiting(ours: str) -> list[ClassAd]:
    """The idle jobs of ours for which kept slots may be released.

    The slots may be meant for a parallel job that waits. So there are none while someone else's
    parallel job waits, and one of ours goes before all our other jobs.
    """
    if turns.others_wait(ours):
        return []
    if (parallel := turns.whose_turn(turns.idle_jobs(ours))) is not None:
        return [parallel]
    single = f"JobUniverse != {schedd.PARALLEL} && JobStatus == {schedd.IDLE}"
    return schedd.queued(f"{ours} && {single}")[:_MOST_LOOKED_AT]


def _release_kept_claims(ours: str, folder: Path) -> None:
    for job in _first_waiting(ours):
        has_waited = time.time() - value(job, "EnteredCurrentStatus", 0) >= PATIENCE
        if has_waited and (kept := kept_claims.worth_releasing(job)):
            try:
                with turns.lock(folder, wait=True):
                    if turns.schedd_may_crash():
                        turns.show_only(ours, None)
                    kept_claims.release(kept, job, folder)
            finally:
                _give_next_turn(ours, folder)
                schedd.reschedule()
            return


def _review_groups(ours: str, folder: Path) -> None:
    if own := cluster.in_queue(ours):
        for group in own:
            members.keep_together(group)
        with turns.lock(folder, wait=True):
            group_turns.give_turns(cluster.in_queue(), {group.cluster for group in own})


def review(folder: Path, ours: str, restarted: list[str]) -> None:
    """Review the jobs that the constraint `ours` selects. `restarted` has cluster numbers."""
    _review_groups(ours, folder)
    if turns.schedd_may_crash():
        _give_next_turn(ours, folder)
    for number in restarted:
        for job in schedd.queued(f"{ours} && ClusterId == {number} && ProcId == 0"):
            failing_hosts.avoid_failing_hosts(job)
    _release_kept_claims(ours, folder)


if __name__ == "__main__":
    review(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
