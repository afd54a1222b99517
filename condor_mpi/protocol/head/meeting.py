"""From the first node's start until every node is ready to run the program."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from condor_mpi.model.errors import OUR_FAILURE, CondorMpiError
from condor_mpi.model.installation import Installation
from condor_mpi.model.outcome import REFUSED, Outcome
from condor_mpi.model.values import format_duration, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.tasks import Task


def _name(attempt: Attempt, node: int) -> str:
    slots = attempt.facts.slots
    if node in attempt.nodes.members or node >= len(slots):
        return attempt.nodes.name(node)
    return f"node {node} ({slots[node]})"


def refuse(attempt: Attempt, node: int, error: CondorMpiError) -> None:
    message = f"on {_name(attempt, node)}, {error}"
    attempt.conclude(Outcome(REFUSED, error.exit_code, message, node))


def meet(attempt: Attempt, remarks: Mapping[int, str]) -> Task[None]:
    """`remarks` are what nodes that are still trying to reach us have left in the spool."""
    nodes, members = attempt.facts.nodes, attempt.nodes.members
    timeout = attempt.options.rendezvous_timeout
    if (yield from attempt.while_undecided(lambda: len(members) == nodes, timeout)):
        return
    missing = [node for node in range(nodes) if node not in members]
    lines = [
        f"the job did not start: {len(members)} of {nodes} nodes checked in within "
        f"{format_duration(timeout)}.",
        f"Missing: {some((_name(attempt, node) for node in missing), 32)}.",
        *[f"Node {node} says: {remarks[node]}" for node in missing if node in remarks][:4],
        "Next: look in the job's log. After a slow input transfer, raise --rendezvous-timeout. "
        "A node that began executing in time may have been evicted before it could say so.",
    ]
    attempt.conclude(Outcome(REFUSED, OUR_FAILURE, "\n".join(lines), min(missing, default=None)))


def prepare(attempt: Attempt) -> Task[Installation | None]:
    """Returns node 0's MPI, if the job uses one."""
    prepare = requests.Prepare(attempt.facts.command)
    answers = yield from _ask(attempt, dict.fromkeys(attempt.nodes.members, prepare))
    _pass_on({node: answer.printed for node, answer in answers.items()}, attempt)
    if attempt.outcome or not isinstance(mpi := answers[0].mpi, Installation):
        return None
    unlike = [
        node for node, answer in answers.items() if answer.fingerprint != answers[0].fingerprint
    ]
    found = {0: mpi, **(yield from _ask(attempt, dict.fromkeys(unlike, requests.Identify())))}
    hosts: dict[str, dict[str, None]] = {}
    for node, member in sorted(attempt.nodes.members.items()):
        hosts.setdefault(found.get(node, mpi).title, {})[member.host] = None
    if len(hosts) > 1:
        where = "; ".join(f"{title} on {some(names)}" for title, names in hosts.items())
        if not attempt.options.mpi_check:
            attempt.port.say(f"warning: the nodes have different MPI versions: {where}.")
        else:  # a launcher's daemons refuse any version but their own
            message = (
                f"the nodes have different MPIs: {where}.\n"
                "Next: name one that all have with --mpi-prefix, or use one kind of host."
            )
            attempt.conclude(Outcome(REFUSED, OUR_FAILURE, message))
    return mpi


def _pass_on(printed: Mapping[int, str], attempt: Attempt) -> None:
    """Nodes whose setup scripts printed the same are heard once."""
    nodes_by_text: dict[str, list[int]] = {}
    for node, text in sorted(printed.items()):
        if text:
            nodes_by_text.setdefault(text, []).append(node)
    for text, nodes in nodes_by_text.items():
        where = f"nodes {some(nodes)}" if nodes[1:] else attempt.nodes.name(nodes[0])
        attempt.port.say(f"on {where}, --setup printed:\n{text}")


def _ask(attempt: Attempt, asked: Mapping[int, object]) -> Task[dict[int, Any]]:
    round_, timeout = attempt.nodes.ask(asked), attempt.options.rendezvous_timeout
    yield from attempt.while_undecided(lambda: round_.done() or round_.errors, timeout)
    if round_.errors:  # most errors are the same everywhere, and node 0's reads best
        yield from attempt.while_undecided(lambda: 0 not in round_.waiting, 0.5)
        refuse(attempt, *min(round_.errors.items()))
    elif round_.waiting:
        message = (
            f"{some(map(attempt.nodes.name, sorted(round_.waiting)))} did not get ready within "
            f"{format_duration(timeout)}.\n"
            "Next: see whether a --setup script hangs, or raise --rendezvous-timeout."
        )
        attempt.conclude(Outcome(REFUSED, OUR_FAILURE, message, min(round_.waiting)))
    return round_.answers
