"""Collect the ranks' stacks from all nodes, for the `stacks` command or for a job's message."""

from __future__ import annotations

from condor_mpi.model.debug.stacks import Stack, describe, merge
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.tasks import Condition, Task, never

_FOR_STACKS = 15
RANKS_WERE = " Its ranks were:"
_MOST_STACKS = _MOST_FRAMES = 12  # in a message


def take_stacks(attempt: Attempt, give_up: Condition = never) -> Task[list[Stack]]:
    round_ = attempt.nodes.ask_all(requests.TakeStacks(), attempt.after(_FOR_STACKS))
    answers = yield from round_.wait(give_up)
    found = [stack for answer in answers.values() for stack in answer]
    for node in sorted(attempt.nodes.members.keys() - answers.keys()):
        why = round_.errors[node].message if node in round_.errors else "it did not answer"
        found.append(Stack((), problem=f"no stacks from {attempt.nodes.name(node)}: {why}"))
    return merge(found)


def add_stacks(attempt: Attempt) -> Task[None]:
    """Add the ranks' stacks to the outcome of a limit, so that the message shows where they hang.

    This must be called before the ranks are stopped.
    """
    stacks = yield from take_stacks(attempt, lambda: attempt.hurried)
    lines = [describe(stack, _MOST_FRAMES) for stack in stacks[:_MOST_STACKS]]
    lines += [f"{len(stacks) - _MOST_STACKS} more stacks"] * bool(stacks[_MOST_STACKS:])
    assert attempt.outcome
    message = attempt.outcome.message
    if RANKS_WERE in message or any(stack.frames for stack in stacks):
        message += RANKS_WERE * (RANKS_WERE not in message)
        attempt.outcome = attempt.outcome._replace(message="\n".join((message, *lines)))
