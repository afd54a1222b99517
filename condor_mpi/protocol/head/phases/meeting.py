"""From the first node's start until every node has checked in."""

from __future__ import annotations

from collections.abc import Mapping

from condor_mpi.model.errors import OUR_FAILURE, TRY_AGAIN, CondorMpiError
from condor_mpi.model.outcome import LOST, STARTS_AGAIN, Outcome
from condor_mpi.model.values import format_duration, some
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.tasks import Deadline, Task


def _name(attempt: Attempt, node: int) -> str:
    slots = attempt.facts.slots
    if node in attempt.nodes.members or node >= len(slots):
        return attempt.nodes.name(node)
    return f"node {node} ({slots[node]})"


def refuse(attempt: Attempt, node: int, error: CondorMpiError) -> None:
    """End the attempt because of one node's error, before the program has started."""
    if error.exit_code == TRY_AGAIN:
        _lose(attempt, node, f"{_name(attempt, node)} was gone before the nodes had met.")
    else:
        attempt.refuse(error, node, f"on {_name(attempt, node)}, ")


def _lose(attempt: Attempt, node: int, message: str) -> None:
    """End the attempt as LOST, so that a group tries again without that slot."""
    attempt.conclude(Outcome(LOST, OUR_FAILURE, message, node, next_step=STARTS_AGAIN))


def meet(attempt: Attempt, remarks: Mapping[int, str], deadline: Deadline) -> Task[None]:
    """Wait until all nodes have checked in, or end the attempt and name those that are missing.

    `remarks` are the notes left in the spool by nodes that are still trying to reach node 0.
    """
    nodes, members = attempt.facts.nodes, attempt.nodes.members
    timeout = attempt.options.rendezvous_timeout
    yield from attempt.while_undecided(lambda: len(members) == nodes or deadline.passed)
    if len(members) == nodes and not attempt.outcome:
        return
    missing = [node for node in range(nodes) if node not in members]
    lines = [
        f"the job did not start: {len(members)} of {nodes} nodes checked in within "
        f"{format_duration(timeout)}.",
        f"Missing: {some((_name(attempt, node) for node in missing), 32)}.",
        *[f"Node {node} says: {remarks[node]}" for node in missing if node in remarks][:4],
    ]
    if attempt.facts.is_group and missing:
        if not remarks.keys() & missing:
            return _lose(attempt, missing[0], "\n".join(lines))
        step = "have the firewalls let the hosts reach each other; `doctor --probe` checks that."
        return attempt.refuse(CondorMpiError("\n".join(lines), next_step=step), missing[0])
    step = (
        "look in the job's log, and in that node's own `error` file. If its start is only slow, "
        "raise --rendezvous-timeout. It may also have been evicted before it could say so."
    )
    attempt.refuse(CondorMpiError("\n".join(lines), next_step=step), min(missing, default=None))
