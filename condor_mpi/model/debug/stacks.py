"""Where ranks are, with equal stacks merged."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

from condor_mpi.model.tuples import NamedTuple


class Stack(NamedTuple):
    """A call stack and the ranks that have it. Rank -1 stands for a job script.

    `frames` start with the innermost. `problem` says why frames are missing.
    """

    ranks: Sequence[int]
    frames: Sequence[str] = ()
    problem: str = ""


def merge(stacks: Iterable[Stack]) -> list[Stack]:
    """Join equal stacks, and sort them by their first ranks.

    A stack with no rank stands for nodes that did not answer, and comes last.
    """
    ranks: dict[tuple[tuple[str, ...], str], list[int]] = {}
    for stack in stacks:
        ranks.setdefault((tuple(stack.frames), stack.problem), []).extend(stack.ranks)
    merged = (Stack(sorted(which), list(frames), why) for (frames, why), which in ranks.items())
    return sorted(merged, key=lambda stack: (not stack.ranks, stack.ranks))


def name_ranks(ranks: Sequence[int]) -> str:
    """Name sorted ranks for a message, as in `ranks 0-6,9`."""
    real, spans = [rank for rank in ranks if rank >= 0], []
    for _, run in groupby(enumerate(real), lambda pair: pair[1] - pair[0]):
        first, *rest = (rank for _, rank in run)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    names = ["the script"] * (len(real) < len(ranks))
    return " and ".join(names + [f"rank{'s' * bool(real[1:])} {','.join(spans)}"] * bool(real))


def name_place(frames: Sequence[str], most: int) -> str:
    callers = [*frames[1:most], *["..."] * bool(frames[most:])]
    return f"in {frames[0]}" + f", called from {', '.join(callers)}" * bool(callers)


def describe(stack: Stack, most_frames: int) -> str:
    who = name_ranks(stack.ranks)
    if stack.frames:
        return f"{who} {name_place(stack.frames, most_frames)}" + f" [{stack.problem}]" * bool(
            stack.problem
        )
    return f"{who}: {stack.problem}" if who else stack.problem
