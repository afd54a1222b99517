"""What may replace what in the job's directory.

Output is first *staged*: stored on the access point, but not under its name. The *commit* then
gives each file its name, by these rules.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.hints import Callable
from condor_mpi.model.tuples import NamedTuple

# What the job's directory has under an entry's name.
NOTHING, SAME, BASE, OTHER = "nothing", "the same bytes", "what was sent", "something else"
# What is done about it.
ARRIVE, STAY, WAIT, REPLACE = "arrive", "stay", "wait", "replace"
DISPLACE = "replace, with the older file renamed after its attempt"
KEEP = "replace, with the older file kept in the run record"


class Plan(NamedTuple):
    attempt: int  # the one that staged the entries
    entries: Sequence[Entry]
    final: bool  # no restart will run the program again
    overwrite: bool = False
    inputs: Collection[str] = ()  # the paths from which a restart would get its inputs
    arrived: Collection[str] = ()  # the attempt's other names, which need no commit
    own_since: float = float("inf")  # newer files are from the script's earlier calls
    checkpoint: Sequence[str] = ()  # its patterns; we give such files hard links ourselves


class Survey(NamedTuple):
    """What the job's directory has that bears on the names."""

    in_the_way: Collection[str] = ()
    links: Mapping[str, str] | None = None  # where each leads
    dangling: Collection[str] = ()  # the new links that will lead to nothing


class Merged(NamedTuple):
    entries: Sequence[Entry]
    notes: Sequence[str] = ()
    clashes: Sequence[str] = ()
    spent: Sequence[str] = ()  # staged parts that can go once `entries` are recorded


class Committed:
    """How far a commit has come. It is filled in as the work goes, which may be cut short."""

    def __init__(self, on_step: Callable[[], None] = lambda: None) -> None:
        self._on_step = on_step
        self.placed: set[str] = set()
        self.waiting: set[str] = set()  # because the rules say so
        self.folders: set[str] = set()  # those whose mode and time are ours to set
        self.notes: list[str] = []
        self.steps = 0

    def step(self) -> None:
        self.steps += 1
        self._on_step()


def decide(entry: Entry, found: str, plan: Plan, is_input: bool) -> str:
    if found == SAME or (found != NOTHING and not entry.copies):
        return STAY
    if is_input and not plan.final:
        return WAIT
    if found == NOTHING:
        return ARRIVE
    if entry.displaces:
        return DISPLACE
    if not plan.final:
        return WAIT
    return REPLACE if (plan.overwrite or found == BASE) and not entry.keep else KEEP


def mode_after(entry: Entry, old_mode: int) -> int:
    """As after `open(name, "w")`, which keeps the mode and needs the file to be writable."""
    return entry.mode if entry.own_mode else old_mode & 0o777 | entry.mode & 0o200
