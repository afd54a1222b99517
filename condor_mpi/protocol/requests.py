"""What the head asks of a node. An answer that has a type of its own follows its request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from condor_mpi.model.copies import Deed
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.launch.installation import Installation
from condor_mpi.model.tuples import NamedTuple

EVERY_LAUNCH = 0  # in place of a launch's number


class HashInputs(NamedTuple):
    """Take a checksum of each file that the node was sent."""


class InputsHashed(NamedTuple):
    origins: Sequence[str]  # the inputs' paths on the access point
    digest: str  # one checksum over all that InputChecksums would answer


class InputChecksums(NamedTuple):
    """Answered with the SHA-256 of each of the user's input files as it was sent, by path."""


class Prepare(NamedTuple):
    """Run the setup scripts, and find the MPI and the programs that this node will run."""

    programs: Sequence[str]
    note_inputs: bool  # so that the node can tell later which files are new
    folders: Sequence[str] = ()  # folders that the node must create


class Prepared(NamedTuple):
    fingerprint: str  # equal on nodes that surely have the same MPI
    mpi: Installation | None  # only from node 0; the others are asked with Identify
    printed: str = ""  # what the setup scripts printed


class Identify(NamedTuple):
    """Answered with the node's Installation."""


class Halt(NamedTuple):
    """Signal the ranks, and kill them after `grace`. A second Halt does not signal them again."""

    launch: int
    number: int
    grace: float


class Halted(NamedTuple):
    killed: Sequence[int]
    torn: str  # why the checkpoint files may be half written; empty if they can be trusted
    saved: bool = False  # a rank changed those files after the signal, and then exited


class CleanUp(NamedTuple):
    """End what a launch left running. Answered with the processes that even KILL did not end."""

    launch: int
    grace: float


class Measure(NamedTuple):
    """Answered with the node's NodeUsage."""


class Signal(NamedTuple):
    """Send the ranks a signal. Answered with the number of ranks that got it."""

    number: int
    echo: bool = False  # it came from outside to some node, so these ranks may have had it too
    launch: int = EVERY_LAUNCH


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
    """Tell the node what others did to files. Answered with its own Deeds that result from that."""

    deeds: Sequence[Deed]


class ReadStarts(NamedTuple):
    """Answered with a FileStart for each path at which the node began or joined a file."""

    paths: Sequence[str]


class FileStart(NamedTuple):
    data: bytes
    joined: bool  # the node wrote into a file that another node began


class NewsPassedOn(NamedTuple):
    """Tell a node that all the others have taken in its FileNews."""

    number: int  # of the latest such FileNews


ABOUT_COPIES = (WatchMpiIo, TakeInChanges, ReadStarts, NewsPassedOn)


class Inspect(NamedTuple):
    """Ask for signs of life from the ranks, for a limit on silence."""


class Inspected(NamedTuple):
    last_write_age: float  # seconds since the node's ranks last wrote or printed anything
    states: Sequence[tuple[int, str]]  # each rank, and the state of its process


class StartCommand(NamedTuple):
    """Start a command for `condor-mpi exec` or `shell`. An empty `argv` starts a shell."""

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
    """List the node's output, and make its kept copy."""


class Listed(NamedTuple):
    entries: Sequence[Entry]
    found: Sequence[str]  # which of the output names and patterns that the user gave have a match
    kept: str  # the path of the kept copy, if there is one
    problem: str  # what went wrong with the kept copy
    # The submit file's `transfer_output_files` and remaps. `$(Node)` makes them differ by node.
    expected: Sequence[str] = ()
    remaps: Sequence[tuple[str, str]] = ()
    left_out: Sequence[str] = ()  # each path that cannot be delivered, and why
    removed: Sequence[str] = ()  # inputs that the program has deleted or renamed
    new_names: Sequence[tuple[str, str]] = ()  # an input, and another name that it now has


class ListFiles(NamedTuple):
    """List these paths on the node. Answered with entries, each named by its last component."""

    paths: Sequence[str]
    deep: bool


class Checksum(NamedTuple):
    """Answered with a SHA-256 for each source that can be read."""

    sources: Sequence[str]


class Upload(NamedTuple):
    """Copy each entry from `source` on the node to `staged` or `name` on the access point."""

    entries: Sequence[Entry]
    is_output: bool = False
    skip: int = 0  # bytes at the start of each file that are not wanted
    saved: Sequence[Entry] = ()  # this node's part of the newest checkpoint
    protect_saved: bool = False  # a restart needs those files, so links to them are read-only


class Download(NamedTuple):
    """Copy each entry from `source` on the access point into a holding folder on the node."""

    entries: Sequence[Entry]
    holding: str
    node: int | None = None  # the node that has the sources, if it is not the access point


class Transferred(NamedTuple):
    checksums: dict[str, str]  # of what has arrived, by name
    problem: str  # why the rest has not
    unreadable: Sequence[str] = ()  # the names of the files for which another try is of no use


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
    """List the checkpoint files. One that has changed within `settle` seconds counts as busy."""

    settle: float


class CheckpointListed(NamedTuple):
    entries: Sequence[Entry]
    version: str  # changes when any of the files does, except for logs that only grow
    busy: str  # why the files cannot be saved now; empty if they can
    # The inputs that --checkpoint names, and that are gone. A file has the checksum that it had.
    removed: Sequence[tuple[str, str]] = ()


class Snapshot(NamedTuple):
    """Copy these files aside on the node. Answered with the entries of the copies."""

    entries: Sequence[Entry]


class MoveIntoPlace(NamedTuple):
    """Move each entry from a holding folder to its `name` on the node."""

    entries: Sequence[Entry]
    holding: str
    restoring: bool = False  # they are this node's own files, as an earlier attempt left them


class ReadFile(NamedTuple):
    """Read part of a file on the node. Answered with the bytes."""

    path: str
    offset: int
    size: int


class ListToShare(NamedTuple):
    """List files to copy between nodes for a script. Answered with entries.

    `only_new` leaves out inputs and what was copied before. With a `peer`, a path that is gone here
    but may still exist on that node is listed as an entry of kind GONE.
    """

    paths: Sequence[str]
    only_new: bool
    peer: int = 0  # node 0 keeps a separate account for each node that it exchanges files with


class RemoveShared(NamedTuple):
    """Remove copied files. One that the node has changed since stays, unless it is in `parts`."""

    paths: Sequence[str]
    parts: Sequence[str]
    peer: int = 0


class NoteShared(NamedTuple):
    """Note that these files have been copied, so that they are not new until they change."""

    paths: Sequence[str]
    peer: int = 0
    as_listed: bool = False  # note them as ListToShare saw them; a rank may have written since
