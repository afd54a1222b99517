"""Have nodes upload, and keep the user told of what they wait for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Callable

from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.tasks import Condition, Task

_LAST_WORDS = 1.0


class Result(NamedTuple):
    checksums: dict[str, str]  # of all that is home, by name
    problems: dict[int, str]  # why the rest is not, by node


def by_node(entries: Sequence[Entry]) -> dict[int, list[Entry]]:
    shares: dict[int, list[Entry]] = {}
    for entry in entries:
        shares.setdefault(entry.node, []).append(entry)
    return shares


def upload(
    attempt: Attempt,
    shares: Mapping[int, Sequence[Entry]],
    give_up: Condition,
    is_output: bool,
    skip: int = 0,
    moved_on: Callable[[], None] = lambda: None,
) -> Task[Result]:
    nodes, tasks = attempt.nodes, attempt.tasks
    attempt.progress.clear()
    round_ = nodes.ask(
        {
            node: requests.Upload(share, attempt.number, is_output, skip)
            for node, share in shares.items()
        }
    )
    total = sum(entry.size for share in shares.values() for entry in share)
    told: set[str] = set()
    furthest = 0
    began = next_report = tasks.clock.now()

    def over() -> bool:
        return bool(round_.done() or give_up() or attempt.cutoff.passed)

    while not (yield from tasks.until(over, 1)):
        troubles = {node: progress.trouble for node, progress in attempt.progress.items()}
        troubles.update(dict.fromkeys(nodes.silent, "it does not answer"))
        now = {why: node for node, why in troubles.items() if why and node in round_.waiting}
        for why in now.keys() - told:
            attempt.waiting_for(f"{nodes.name(now[why])} cannot deliver yet: {why}")
        told = set(now)
        sent = sum(progress.bytes_sent for progress in attempt.progress.values())
        if sent > furthest:
            furthest = sent
            moved_on()
        if is_output and tasks.clock.now() >= next_report:
            next_report = tasks.clock.now() + (tasks.clock.now() - began) / 60
            attempt.port.record("progress", bytes_sent=sent, bytes_total=total, waiting=bool(now))
    if not round_.done():
        nodes.ask(dict.fromkeys(round_.waiting, requests.Abandon(round_.id)))
        yield from tasks.until(round_.done, _LAST_WORDS)

    result = Result({}, {})
    for node, share in shares.items():
        answer = round_.answers.get(node)
        result.checksums.update(answer.checksums if answer else {})
        if share and (not answer or len(answer.checksums) < len(share)):
            silence = str(round_.errors.get(node) or nodes.lost.get(node, "it does not answer"))
            result.problems[node] = (answer.problem or "time ran out") if answer else silence
    return result
