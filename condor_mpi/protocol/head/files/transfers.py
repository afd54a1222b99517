"""Have nodes upload or download, and keep the user told of what they wait for."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from condor_mpi.model.files.entries import by_node
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.nodes import NodeError
from condor_mpi.protocol.messages import Fetch, Relayed
from condor_mpi.protocol.requests import Download, MoveIntoPlace, ReadFile, Upload
from condor_mpi.protocol.tasks import Condition, Deadline, Task, never

_LAST_WORDS = 1.0


class Result(NamedTuple):
    checksums: dict[str, str]  # of all that has arrived, by name
    problems: dict[int, str]  # why the rest has not, by node
    unreadable: set[str]  # the names of the files for which another try is of no use

    def check(self, attempt: Attempt) -> None:
        for node, problem in self.problems.items():
            raise NodeError(f"on {attempt.nodes.name(node)}: {problem}")


def transfer(
    attempt: Attempt,
    asked: Mapping[int, Upload | Download],
    deadline: Deadline,
    give_up: Condition = never,
    patient: bool = True,
) -> Task[Result]:
    """Have the nodes move files. The first trouble ends the transfer, unless `patient`."""
    nodes, tasks = attempt.nodes, attempt.tasks
    is_output = any(isinstance(one, Upload) and one.is_output for one in asked.values())
    total = sum(entry.size for request in asked.values() for entry in request.entries)
    told: set[str] = set()
    furthest = 0
    began = next_report = tasks.clock.now()
    round_ = nodes.ask(asked, deadline)
    try:
        while not (yield from tasks.until(lambda: round_.over() or give_up(), 1)):
            troubles = {node: progress.trouble for node, progress in round_.progress.items()}
            troubles.update(dict.fromkeys(nodes.silent, "it does not answer"))
            now = {why: node for node, why in troubles.items() if why and node in round_.waiting}
            if now and not patient:
                break
            for why in now.keys() - told:
                verb = "deliver" if isinstance(asked[now[why]], Upload) else "get its files"
                attempt.waiting_for(f"{nodes.name(now[why])} cannot {verb} yet: {why}")
            told = set(now)
            if (sent := sum(each.bytes_sent for each in round_.progress.values())) > furthest:
                furthest = sent
                deadline.note_progress()
            if is_output and tasks.clock.now() >= next_report:
                next_report = tasks.clock.now() + (tasks.clock.now() - began) / 60
                attempt.port.record(
                    "progress", bytes_sent=sent, bytes_total=total, waiting=bool(now)
                )
    finally:
        round_.cancel()
    yield from tasks.until(lambda: not round_.waiting, _LAST_WORDS)

    checksums: list[dict[str, str]] = [{}]
    problems, unreadable = {}, set()
    for node, request in asked.items():
        if answer := round_.answers.get(node):
            checksums.append(answer.checksums)
            unreadable.update(answer.unreadable)
        if request.entries and (not answer or len(answer.checksums) < len(request.entries)):
            silence = str(round_.errors.get(node) or nodes.lost.get(node, "it does not answer"))
            problems[node] = (answer.problem or "time ran out") if answer else silence
    *others, longest = sorted(checksums, key=len)  # a copy of it could take many megabytes
    for each in others:
        longest.update(each)
    return Result(longest, problems, unreadable)


def pass_on(attempt: Attempt, asker: int, fetch: Fetch) -> Task[None]:
    """Read from one node's file for another node. Only node 0 has a link to both."""
    deadline = attempt.after(attempt.for_files().left / 2)  # so that the error names the source
    round_ = attempt.nodes.ask({fetch.node: ReadFile(*fetch[1:])}, deadline)
    try:
        reply = Relayed(0, (yield from round_.results(attempt.ranks_are_gone))[fetch.node])
    except NodeError as error:
        reply = Relayed(-1, os.fsencode(error.message))
    attempt.nodes.send(asker, reply)


def download(
    attempt: Attempt,
    entries: Sequence[Entry],
    holding: str,
    deadline: Deadline,
    give_up: Condition = never,
) -> Task[None]:
    """Bring each entry from its `name` on the access point back to its `source` on its node.

    No node touches its directory until all have their part. Raises NodeError.
    """
    moves = yield from hold(attempt, entries, holding, deadline, give_up)
    yield from attempt.nodes.ask(moves, attempt.for_files()).results(give_up)


def hold(
    attempt: Attempt, entries: Sequence[Entry], holding: str, deadline: Deadline, give_up: Condition
) -> Task[dict[int, MoveIntoPlace]]:
    """Download into the nodes' holding folders. Returns the requests that move the files on."""
    shares = by_node([entry._replace(source=entry.name, name=entry.source) for entry in entries])
    asked = {node: Download(share, holding) for node, share in shares.items()}
    (yield from transfer(attempt, asked, deadline, give_up)).check(attempt)
    return {node: MoveIntoPlace(share, holding) for node, share in shares.items()}
