"""What may replace what in the job's directory.

Output is first *staged*: stored on the access point, but not under its name. The *commit* then
gives each file its name, by these rules.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.hints import Callable
from condor_mpi.model.tuples import NamedTuple

# What the job's directory already has under an entry's name.
NOTHING, SAME, BASE, OTHER = "nothing", "the same bytes", "what was sent", "something else"
# What the commit does about it. ARRIVE gives the staged file the free name, and STAY leaves the
# older file in place. WAIT leaves the file staged. REPLACE does not keep the older file.
ARRIVE, STAY, WAIT, REPLACE = "arrive", "stay", "wait", "replace"
DISPLACE = "replace, with the older file renamed after its attempt"
KEEP = "replace, with the older file kept in the run record"


class Plan(NamedTuple):
    """What a commit is to place, and the facts that its rules depend on."""

    attempt: int  # the one that staged the entries
    entries: Sequence[Entry]
    final: bool  # no restart will run the program again
    overwrite: bool = False
    inputs: Collection[str] = ()  # the paths from which a restart would get its inputs
    arrived: Collection[str] = ()  # the attempt's other names, which need no commit
    own_since: float = float("inf")  # a time; newer files are from this script's earlier calls
    checkpoint: Sequence[str] = ()  # the --checkpoint patterns; we hard-link such files ourselves
    left: Collection[str] = ()  # the staged paths of the attempt's other files, which are to stay


class Survey(NamedTuple):
    """What the job's directory already holds that affects the names of the output."""

    # The names at which it has something that must stay, and words for what that is.
    in_the_way: Mapping[str, str] = {}
    links: Mapping[str, str] = {}  # its links that have an output's name, and their targets
    dangling: Collection[str] = ()  # the new links that will lead to nothing
    trouble: str = ""  # why one of its links cannot be followed. Such a link is in the way.
    # The names of folders that are also reached by another name, each with its absolute path.
    aliases: Mapping[str, str] = {}


class Merged(NamedTuple):
    """The result of merging the files that several nodes wrote."""

    entries: Sequence[Entry]
    notes: Sequence[str] = ()
    clashes: Sequence[str] = ()
    spent: Sequence[str] = ()  # staged parts that can go once `entries` are recorded


class Committed:
    """How far a commit has come. It is filled in as the work goes, which may be cut short."""

    def __init__(self, on_step: Callable[[], None] = lambda: None) -> None:
        self._on_step = on_step
        self.placed: set[str] = set()
        self.waiting: set[str] = set()  # the names whose files stay staged, by the rules
        self.folders: set[str] = set()  # the folders whose mode and time are ours to set
        self.notes: list[str] = []
        self.steps = 0

    def step(self) -> None:
        self.steps += 1
        self._on_step()


def decide(entry: Entry, found: str, plan: Plan, is_input: bool) -> str:
    """What the commit does with an entry, given what was `found` under its name."""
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
    """The mode of a file that the entry replaces. A mode that the program chose is used as it is.

    Otherwise the result is as after `open(name, "w")`, which keeps the old mode and needs the file
    to be writable.
    """
    return entry.mode if entry.own_mode else old_mode & 0o777 | entry.mode & 0o200
