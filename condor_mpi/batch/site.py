"""What a node needs to know from whoever started it: a batch system, or a user in a terminal.

The *ledger* is a file in the spool that tells later attempts what earlier ones did. A *queue block*
is one `queue` statement of a submit file, with its settings.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from condor_mpi.chirp.wire import Exchange
from condor_mpi.lean import signal
from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.lines import Line
from condor_mpi.model.files.manifest import OutputRules
from condor_mpi.model.files.paths import SpoolPaths
from condor_mpi.model.hints import TYPE_CHECKING, Callable
from condor_mpi.model.options import RunOptions

if TYPE_CHECKING:
    from condor_mpi.model.commands.blocks import Block
    from condor_mpi.model.groups.gather_log import Ending

USUAL_UMASK = 0o022


class Ignored(Collection[str]):
    """Paths that are never output. `rule` recognises those that cannot be listed beforehand."""

    def __init__(
        self, paths: Collection[str] = (), rule: Callable[[str], bool] = lambda path: False
    ) -> None:
        self._paths, self._rule = set(paths), rule

    def plus(self, *paths: str) -> Ignored:
        return Ignored({*self._paths, *paths}, self._rule)

    def __contains__(self, path: object) -> bool:
        return path in self._paths or (isinstance(path, str) and self._rule(path))

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


class Site:
    """One node's view of its batch system, with a subclass for each system.

    The constructor reads only what is on the node, and cannot fail. `connect` can.
    """

    node: int
    nodes: int
    host: str
    slot: str
    address: str  # the one that the batch system itself uses; may be empty
    private_address = ""  # the one that it uses toward hosts of the same private network
    cpus: int
    requested_cpus = 0  # if the job says so
    whole_host: bool
    memory_bytes: int
    workdir: str
    scratch: str  # where our own temporary files may go
    more_scratch = "make room there, or name another folder in TMPDIR"  # advice if it is full
    in_place: bool  # the working directory is the job's own directory
    encrypted = False  # the job has asked for an encrypted working directory
    umask = USUAL_UMASK
    job: str
    global_id: str
    block = 0  # the queue block whose job ClassAd this node has
    rules = OutputRules()
    ignored = Ignored()  # in the working directory
    transferred: Sequence[str] = ()  # where the inputs, the executable and stdin's file came from
    # The names at the top of the working directory that surely are inputs. None stands for all.
    input_names: Collection[str] | None = ()
    unhashed: Collection[str] = ()  # files that get no checksum, to save time: the wrapper
    has_read_directives = False  # `submit` has dealt with the script's #SBATCH lines
    companion = ""  # the companion's inbox on the access point, if the job has a companion
    task = ""  # its value, if the job is a task of an array
    resume_from = ""  # the folder of another job's checkpoint, or NOTHING_LEFT
    warnings: Sequence[str] = ()  # for node 0 to pass on
    call = 0  # which call of the wrapper this is, if the job's executable is the user's own script
    made_by_script: Collection[str] = ()  # paths that are there at the start, and yet are output
    script_goes_on = False  # that script continues after this call, and may still write output
    chosen_variables: Collection[str] = ()  # those that the user set, not the batch system
    stop_signals: Collection[int] = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)

    may_warn_every_process = False  # USR1 and USR2 may reach the ranks without our help
    suspends_only_node_0 = False
    is_group = False  # the batch system starts and ends each node on its own

    # Known once connected.
    job_dir: FileSystem
    exchange: Exchange | None = None  # lets another node reach the access point through this one
    spool: SpoolPaths
    token: str  # the same on all nodes, and new for each attempt

    @property
    def meeting(self) -> str:
        """An id that is the same on all nodes, and new each time that they have to meet."""
        return f"{self.token}-{self.call}" if self.call > 1 else self.token

    def arrange(self, options: RunOptions) -> Mapping[str, str]:
        """Make the working directory ready. Returns the variables that the job must get instead."""
        return {}

    def connect(self) -> None:
        """Get access to the job's directory. Raises OSError if that is worth trying again."""
        raise NotImplementedError

    def check(self, keep_dir: str | None) -> None:
        """Refuse, before anything runs, a job whose output could be lost."""

    def blocks(self) -> tuple[Sequence[Block], Sequence[str]]:
        """The job's queue blocks if it has several, and warnings. Raises if any was dropped."""
        return (), ()

    def all_share_private_network(self) -> bool:
        """Whether every node has a `private_address` that the others can reach."""
        return False

    def is_sending_input(self) -> bool:
        """Whether some node has not been started yet, as its files are still on their way."""
        return False

    def completions(self) -> int:
        """How often the batch system has seen this job end."""
        return 0

    def history(self, lines: Sequence[Line]) -> list[Line]:
        """The lines of the ledger that this attempt must go by."""
        this = self.token, self.call
        return [line for line in lines if (line.get("token"), line.get("call", 0)) != this]

    def attempt_began(self, attempt: int) -> None:
        """Called once node 0 has entered the attempt in the ledger."""

    def end_group(self, ending: Ending) -> None:
        """Tell a group's members that the job is over, wherever they are."""

    def restart_group(self, was_signalled: bool) -> None:
        """Tell a group's members that this attempt is over, and the job is not."""

    def return_to_hosts(self, result: Line, nodes: Sequence[int]) -> bool:
        """Have these nodes start next on the hosts where they made the result, if possible."""
        return False

    def slots(self) -> Sequence[str]:
        """Where the nodes were sent, in order, as far as that is known."""
        return ()

    def evicted_nodes(self, among: Collection[int]) -> Collection[int]:
        """Which of these nodes have been evicted, as far as the batch system tells."""
        return ()

    def withdrawn_nodes(self) -> Collection[int]:
        """A group's members that the batch system no longer means to run, signalled or not."""
        return ()

    def ended_nodes(self) -> Mapping[int, str]:
        """The nodes that the batch system has seen end, each with how."""
        return {}

    def back_in_touch_for(self) -> float:
        """Seconds since this node last found itself cut off from the access point; 0 if never."""
        return 0

    def setting(self, name: str) -> str:
        """A value from the batch system's configuration on this host. Empty if it has none."""
        return ""

    def killing_timeout(self) -> float:
        """How long the node may live after a stop signal."""
        return float("inf")

    def await_abandonment(self) -> float:
        """After a stop signal, block until the job goes on without us. Returns the time left."""
        return float("inf")

    def is_eviction(self, sender: int) -> bool:
        """Whether a stop signal from this process is the batch system's."""
        return False

    def announce(self, text: str) -> None:
        """Put a line where the batch system shows the job's events."""

    def publish(self, attributes: Mapping[str, bool | float | str]) -> None:
        """Put results where the batch system keeps its history."""

    def check_streams(self) -> None:
        """Raise OSError if the batch system would now fail to deliver our stdout or stderr."""

    def deliver_streams(self, recorded_stdout: str) -> bool:
        """Deliver our stdout and stderr now. Whatever fails is left to the batch system.

        Returns whether stdout was delivered as a hard link to this whole copy of it.
        """
        return False

    def unlink_stdout(self) -> None:
        """Keep the batch system from writing through such a link."""

    def seal(self, streams: bool) -> None:
        """Just before the exit, keep the batch system from sending any file back.

        With `streams`, it does not send our stdout and stderr either.
        """
