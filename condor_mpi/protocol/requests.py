"""What the head asks of a node, each followed by its answer where it has a type of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from condor_mpi.model.copies import Deed
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.launch.installation import Installation
from condor_mpi.model.tuples import NamedTuple

EVERY_LAUNCH = 0


class HashInputs(NamedTuple):
    """Note what the node was sent."""


class InputsHashed(NamedTuple):
    origins: Sequence[str]  # where on the access point it came from
    digest: str  # of what InputChecksums would answer


class InputChecksums(NamedTuple):
    """Answered with the SHA-256 of each of the user's input files as it was sent, by path."""


class Prepare(NamedTuple):
    """Run the setup scripts, and find the MPI and the programs that this node will run."""

    programs: Sequence[str]
    note_inputs: bool  # so that the node can tell later which files are new
    folders: Sequence[str] = ()  # to be made


class Prepared(NamedTuple):
    fingerprint: str  # equal on nodes that surely have the same MPI
    mpi: Installation | None  # only node 0 looks unasked
    printed: str = ""  # by the setup scripts


class Identify(NamedTuple):
    """Answered with the node's Installation."""


class Halt(NamedTuple):
    """Signal the ranks, once however often this is asked, and kill them after `grace`."""

    launch: int
    number: int
    grace: float


class Halted(NamedTuple):
    killed: Sequence[int]
    torn: str  # why the checkpoint files cannot be trusted
    saved: bool = False  # a rank answered the signal by changing them, and left


class CleanUp(NamedTuple):
    """End what a launch left running. Answered with the processes that even KILL did not end."""

    launch: int
    grace: float


class Measure(NamedTuple):
    """Answered with the node's NodeUsage."""


class Signal(NamedTuple):
    """Answered with the number of ranks that got it."""

    number: int
    echo: bool = False  # some node was sent this signal, and so this one's ranks may have been


class Pause(NamedTuple):
    """Stop or continue the ranks. Answered with the processes that did not stop."""

    on: bool


class Diagnose(NamedTuple):
    """Answered with a Problem of the node that may have caused a failure, or with None."""


class FindUnsent(NamedTuple):
    """Answered with the paths that the node was not sent, each with its relative name."""

    paths: Sequence[str]


class WatchMpiIo(NamedTuple):
    """The job uses MPI-IO. Answered with a Deed for each file that the node has made so far."""


class TakeInChanges(NamedTuple):
    """Answered with the deeds that the other nodes must hear of in reply."""

    deeds: Sequence[Deed]


class ReadStarts(NamedTuple):
    """Answered with a FileStart for each path at which the node began or joined a file."""

    paths: Sequence[str]


class FileStart(NamedTuple):
    data: bytes
    joined: bool  # as in an Entry


class NewsPassedOn(NamedTuple):
    number: int  # of the node's latest FileNews that all others have taken in


ABOUT_COPIES = (WatchMpiIo, TakeInChanges, ReadStarts, NewsPassedOn)


class Inspect(NamedTuple):
    """Is anything happening?"""


class Inspected(NamedTuple):
    last_write_age: float
    states: Sequence[tuple[int, str]]


class StartCommand(NamedTuple):
    """For `exec` and `shell`. With no `argv`, it is a shell."""

    session: str
    argv: Sequence[str]
    window: int
    terminal: Sequence[int]  # its rows and columns, if the command is to have one
    variables: Mapping[str, str]


class TakeStacks(NamedTuple):
    """Answered with a Stack for each of the node's ranks."""


class ExamineCrash(NamedTuple):
    """Answered with lines for the message, which give the rank's stack if it left a core file."""

    launch: int
    rank: int


class ListOutput(NamedTuple):
    """List what the node owes, and make its kept copy."""


class Listed(NamedTuple):
    entries: Sequence[Entry]
    found: Sequence[str]
    kept: str
    problem: str
    # What the submit file says for this node, which `$(Node)` makes differ.
    expected: Sequence[str] = ()
    remaps: Sequence[tuple[str, str]] = ()
    left_out: Sequence[str] = ()  # each path that cannot be delivered, and why
    removed: Sequence[str] = ()  # inputs that the program has deleted or renamed
    new_names: Sequence[tuple[str, str]] = ()  # an input, and another name that it now has


class ListFiles(NamedTuple):
    """Answered with entries, named by their last component."""

    paths: Sequence[str]
    deep: bool


class Checksum(NamedTuple):
    """Answered with a SHA-256 for each source that can be read."""

    sources: Sequence[str]


class Upload(NamedTuple):
    """From each entry's `source` on the node to its `staged` path or `name` on the access point."""

    entries: Sequence[Entry]
    is_output: bool = False
    skip: int = 0  # bytes at the start of each file that are not wanted
    saved: Sequence[Entry] = ()  # this node's part of the newest checkpoint
    protect_saved: bool = False  # a restart needs them, so their second names are read-only


class Download(NamedTuple):
    """From each entry's `source` on the access point into a holding folder on the node."""

    entries: Sequence[Entry]
    holding: str
    node: int | None = None  # which has the sources, in place of the access point


class Transferred(NamedTuple):
    checksums: dict[str, str]  # of what has arrived, by name
    problem: str  # why the rest has not
    unreadable: Sequence[str] = ()  # the names of those that no waiting will bring


class FindKept(NamedTuple):
    """Answered with (node, path) for each kept copy of that attempt that this node can read."""

    attempt: int


class SpoolKeptResult(NamedTuple):
    """Copy a kept copy's result to the spool. Answered with its `final` line, if it has one."""

    attempt: int
    copy: str
    key: str


class DropKept(NamedTuple):
    attempt: int


class ListCheckpoint(NamedTuple):
    """Look at the checkpoint files; those changed within `settle` seconds are busy."""

    settle: float


class CheckpointListed(NamedTuple):
    entries: Sequence[Entry]
    version: str
    busy: str
    # The inputs that --checkpoint names, and that are gone. A file has the checksum that it had.
    removed: Sequence[tuple[str, str]] = ()


class Snapshot(NamedTuple):
    """Answered with the entries of the copies."""

    entries: Sequence[Entry]


class MoveIntoPlace(NamedTuple):
    """From a holding folder to each entry's `name` on the node."""

    entries: Sequence[Entry]
    holding: str
    restoring: bool = False  # they are this node's own files, as an earlier attempt left them


class ReadFile(NamedTuple):
    """Answered with the bytes."""

    path: str
    offset: int
    size: int


class ListToShare(NamedTuple):
    """Answered with entries. `only_new` leaves out inputs and what was copied before.

    For a `peer`, each path that it may still have and that has gone here is an entry of kind GONE.
    """

    paths: Sequence[str]
    only_new: bool
    peer: int = 0  # node 0 keeps a separate account for each node that it exchanges files with


class RemoveShared(NamedTuple):
    """A file that the node has changed since it was copied stays, unless it is one of `parts`."""

    paths: Sequence[str]
    parts: Sequence[str]
    peer: int = 0


class NoteShared(NamedTuple):
    paths: Sequence[str]
    peer: int = 0
    as_listed: bool = False  # by the latest ListToShare, as a rank may have written more since
