"""Send a job back to the hosts of a finished attempt, so that it can read their kept copies.

A restarted job gets whichever slots are free. If those will not do, it gives them back.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from condor_mpi.model.errors import OUR_FAILURE
from condor_mpi.model.files.lines import Line
from condor_mpi.model.outcome import LOST, Outcome
from condor_mpi.model.values import some
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.tasks import Task


def return_for_copies(
    attempt: Attempt, result: Line, needed: Collection[int], readable: Collection[int] = ()
) -> Task[None]:
    """End this attempt, if it cannot read a kept copy that it needs because it lacks that host.

    `result` is the finished attempt's `final` or `computed` line. `needed` and `readable` are the
    numbers of the nodes that made the copies.
    """
    number, store = result["attempt"], attempt.store
    kept = {
        int(n): copy.partition(":")[0] for n, copy in result["kept"].items() if int(n) in needed
    }
    hosts = {host for node, host in kept.items() if node not in readable}
    hosts -= {member.host for member in attempt.nodes.members.values()}
    if attempt.outcome or not hosts:
        return
    patiently = attempt.for_delivery(0), attempt.waiting_for, attempt.decided
    ask = partial(store.return_to_hosts, result, sorted(kept))
    if not (yield from attempt.on_access_point(ask, *patiently)):
        return
    note = partial(store.note, "returned", attempt=attempt.number)
    yield from attempt.on_access_point(note, *patiently)
    text = (
        f"attempt {number} had finished, and its output is kept on {some(sorted(hosts))}, where "
        "this attempt has no node."
    )
    step = f"the job goes back to the queue, and waits for the hosts of attempt {number}."
    attempt.is_returning = not attempt.outcome
    attempt.conclude(Outcome(LOST, OUR_FAILURE, text, next_step=step))
