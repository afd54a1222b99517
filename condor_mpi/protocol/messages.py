"""The messages between the head and the workers. `requests` has what an `Ask` can carry.

A *launch* is one start of some ranks, and the `launch` field holds its number.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from condor_mpi.model.copies import Deed
from condor_mpi.model.errors import Problem
from condor_mpi.model.hints import Any
from condor_mpi.model.launch.limits import Limits
from condor_mpi.model.outcome import NodeUsage, RankEnd
from condor_mpi.model.tuples import NamedTuple

DRIVER = -1  # the rank of a --script program, which is not one of the MPI's
LAUNCHER = -2  # the `rank` of Output that comes from the MPI's launcher and daemons
SUPERVISOR = -3  # the `rank` of Output that holds condor-mpi's own messages
STDOUT, STDERR = 1, 2

# From a worker to the head.


def rank_name(rank: int) -> str:
    return "the script" if rank == DRIVER else f"rank {rank}"


class Hello(NamedTuple):
    """A node checks in, and describes itself."""

    node: int
    host: str
    slot: str
    cpus: int
    memory_bytes: int
    in_place: bool  # it runs in the job's directory itself, and not in a sandbox
    reserved: Sequence[str]
    address: str
    interface: str
    workdir: str
    requested_cpus: int = 0
    block: int = 0  # which `queue` statement of the submit file the node's job ClassAd is from
    account: int = 0  # the user id that it runs as


class Heartbeat(NamedTuple):
    """Goes both ways."""

    usage: NodeUsage | None = None


class Signalled(NamedTuple):
    """The node was told to stop, and will be killed in `seconds_left`."""

    number: int
    eviction: bool
    seconds_left: float


class Warned(NamedTuple):
    """The node got a signal that is meant for all ranks."""

    number: int


class Launched(NamedTuple):
    """The node has started its ranks."""

    launch: int


class Initializing(NamedTuple):
    """A rank has begun MPI_Init, and so waits for all the others."""

    launch: int


class Spawning(NamedTuple):
    """The MPI wants one more process here. The head replies with the number that it gets."""

    launch: int
    ticket: int
    rank: int = 0


class Exiting(NamedTuple):
    """A Python rank has exited with this code, and waits in MPI_Finalize. Code 0 withdraws that."""

    launch: int
    rank: int
    code: int


class RankEnded(NamedTuple):
    launch: int
    end: RankEnd


class DaemonEnded(NamedTuple):
    launch: int
    status: int
    output: str


class Output(NamedTuple):
    """What a rank printed. It is whole lines, except for a rank's last line or a very long one."""

    launch: int
    rank: int
    stream: int
    data: bytes


class FileNews(NamedTuple):
    """What the node's ranks have done to its files. The head replies with NewsPassedOn."""

    number: int
    deeds: Sequence[Deed]
    mpi_io: bool  # the job is known to use MPI-IO


class Turn(NamedTuple):
    """Asks for a turn to upload, or gives it back. From the head, it grants one."""

    wanted: bool


class Progress(NamedTuple):
    """How far the transfer has come that was requested under this id."""

    id: int
    bytes_sent: int
    trouble: str


class Relay(NamedTuple):
    """A chirp request, for node 0 to make on behalf of a node whose own chirp is gone."""

    line: bytes
    payload: bytes
    follows: str


class Fetch(NamedTuple):
    """Asks for bytes of another node's file. A Relayed brings the bytes, or the error."""

    node: int
    path: str
    offset: int
    size: int


class SessionFrame(NamedTuple):
    """Goes both ways, for a command of `exec` or `shell`. `model.debug.frames` has the kinds."""

    session: str
    kind: int
    data: bytes


class Answer(NamedTuple):
    """The reply to the Ask with the same id."""

    id: int
    value: Any
    error: Problem | None = None
    exit_code: int = 0


# From the head to a worker.


class Ask(NamedTuple):
    id: int
    request: Any


class Cancel(NamedTuple):
    """Node 0 no longer waits for the answer. A transfer still answers with what has arrived."""

    id: int


class Program(NamedTuple):
    """One program of a launch, and how many ranks run it."""

    argv: Sequence[str]
    ranks: int
    environment: Mapping[str, str]
    cwd: str = "."
    limits: Limits = Limits()
    stdin: str = ""  # the file that rank 0 reads, if that rank is not on node 0
    folders: Sequence[str] = ()  # folders that the node must create
    stdin_bytes: bytes = b""  # rank 0's input itself, in place of that file


class Start(NamedTuple):
    """Start this node's share of a launch. If `family` is empty, no MPI launcher is used."""

    launch: int
    ranks: Sequence[int]  # the ranks that run on this node
    threads: int  # 0 leaves the slot's own settings
    programs: Sequence[Program]
    family: str
    version: str
    origin: str  # node 0's working directory, if each node must replace it in paths with its own
    window: int  # how many bytes of Output the node may send before a Written confirms them
    watch_copies: bool = False  # the job's nodes do not all share one directory
    route_mpi_io: bool = False  # this launch's nodes share none, so MPI-IO goes through one rank
    spawner_dir: str = ""  # node 0's working directory, if the ranks may spawn processes
    merged: Sequence[str] = ()  # the inputs that an earlier job merged from several nodes' parts
    beside_other_account: bool = False  # a node on the same host runs as another user
    hosts_are_shared: bool = False  # some host has two of the job's nodes

    @property
    def size(self) -> int:
        """The number of ranks on all nodes together."""
        return sum(program.ranks for program in self.programs)


class StartDaemon(NamedTuple):
    """Run the command with which the launcher wants to start the MPI's daemon on this node."""

    launch: int
    command: str
    prefix: str  # node 0's MPI, which the command names


class Dismiss(NamedTuple):
    """Let the launcher see that the ranks which have ended are gone."""

    launch: int


class Written(NamedTuple):
    """The head has taken `size` more bytes of Output, so the node may send that many more."""

    launch: int
    size: int


class Relayed(NamedTuple):
    """The reply to a Relay or a Fetch."""

    code: int
    data: bytes


class Patience(NamedTuple):
    """From now on, node 0 counts as lost only after this much silence."""

    seconds: float


class Release(NamedTuple):
    """The node may exit. With `seal_streams`, HTCondor must not send its stdout and stderr."""

    exit_code: int
    seal_streams: bool
