"""Ask a running job where its ranks are."""

from __future__ import annotations

from dataclasses import dataclass

from condor_mpi.access.follow import control
from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.model.debug import stacks

_MOST_FRAMES = 30


@dataclass(frozen=True)
class Stack:
    """Where some ranks are. `frames` start with the innermost, and `text` is for people.

    `problem` says why frames are missing. Rank -1 is a job script.
    """

    ranks: list[int]
    frames: list[str]
    problem: str | None
    text: str


def take_stacks(info: JobInfo) -> list[Stack]:
    found = (stacks.Stack(**row) for row in control.command(info, "stacks")["stacks"])
    return [
        Stack([*one.ranks], [*one.frames], one.problem or None, stacks.describe(one, _MOST_FRAMES))
        for one in found
    ]
