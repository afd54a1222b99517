"""From the first node's start until every node has checked in."""

from __future__ import annotations

from collections.abc import Mapping

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.values import format_duration, some
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.tasks import Deadline, Task


def _name(attempt: Attempt, node: int) -> str:
    slots = attempt.facts.slots
    if node in attempt.nodes.members or node >= len(slots):
        return attempt.nodes.name(node)
    return f"node {node} ({slots[node]})"


def refuse(attempt: Attempt, node: int, error: CondorMpiError) -> None:
    attempt.refuse(error, node, f"on {_name(attempt, node)}, ")


def meet(attempt: Attempt, remarks: Mapping[int, str], deadline: Deadline) -> Task[None]:
    """`remarks` are what nodes that are still trying to reach us have left in the spool."""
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
    step = (
        "look in the job's log, and in that node's own `error` file. If its start is only slow, "
        "raise --rendezvous-timeout. It may also have been evicted before it could say so."
    )
    attempt.refuse(CondorMpiError("\n".join(lines), next_step=step), min(missing, default=None))
