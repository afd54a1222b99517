"""Send a group back to the hosts of a finished attempt, so that it can read their kept copies.

A restarted group gets whichever slots are free. Only a group can choose: HTCondor has no way to ask
for one node of a parallel job on a given host.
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


def return_for_copies(attempt: Attempt, result: Line, nodes: Collection[int]) -> Task[None]:
    """End this attempt, if any of those nodes kept its copy on a host that the attempt lacks.

    `result` is the finished attempt's `final` or `computed` line. Each gets only one return, as its
    hosts may be gone for good.
    """
    number, store, facts = result["attempt"], attempt.store, attempt.facts
    hosts = {copy.partition(":")[0] for node, copy in result["kept"].items() if int(node) in nodes}
    hosts -= {member.host for member in attempt.nodes.members.values()}
    has_returned = any(line["to"] == number for line in facts.ledger.all("returned"))
    if attempt.outcome or has_returned or not (hosts and facts.is_group):
        return
    for write in (
        partial(store.return_to_hosts, number, result["ran_for"]),
        partial(store.note, "returned", attempt=attempt.number, to=number),
    ):
        deadline = attempt.for_delivery(0)
        yield from attempt.on_access_point(write, deadline, attempt.waiting_for, attempt.decided)
    text = (
        f"attempt {number} had finished, and its output is kept on {some(sorted(hosts))}, where "
        "this attempt has no node."
    )
    step = f"the group gathers again on the hosts of attempt {number}."
    attempt.is_returning = not attempt.outcome
    attempt.conclude(Outcome(LOST, OUR_FAILURE, text, next_step=step))
