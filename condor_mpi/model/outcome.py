"""How ranks and attempts end, and what they used."""

from __future__ import annotations

from condor_mpi.model.errors import Problem
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import signal_name

FINISHED = "finished"  # every rank exited with 0
FAILED = "failed"  # a rank failed
LIMIT = "limit"  # --time-limit or --silence-limit
STOPPED = "stopped"  # `condor-mpi stop`
SIGNALLED = "signalled"  # the batch system or the user sent a signal
LOST = "lost"  # a node, an MPI daemon or the launcher went away
REFUSED = "refused"  # the program was not started

WAITING = "waiting, and trying again: "  # starts a line that `why` looks for in the event log
STARTS_AGAIN = "nothing: the group starts again, within --max-restarts."
ROOM_TO_SPAWN = (
    "leave CPUs free with -n or --ranks-per-node, as in `-n 1` for a manager that spawns its "
    "workers. Or add --oversubscribe."
)


class Usage(NamedTuple):
    user_seconds: float = 0.0
    system_seconds: float = 0.0
    peak_memory_bytes: int = 0
    wall_seconds: float = 0.0

    @property
    def cpu_seconds(self) -> float:
        return self.user_seconds + self.system_seconds

    def beside(self, other: Usage) -> Usage:
        """The total of two things that ran at the same time."""
        return Usage(
            self.user_seconds + other.user_seconds,
            self.system_seconds + other.system_seconds,
            self.peak_memory_bytes + other.peak_memory_bytes,
            max(self.wall_seconds, other.wall_seconds),
        )

    def then(self, other: Usage) -> Usage:
        """The total of two things that ran one after the other."""
        return self.beside(other)._replace(
            peak_memory_bytes=max(self.peak_memory_bytes, other.peak_memory_bytes),
            wall_seconds=self.wall_seconds + other.wall_seconds,
        )


class NodeUsage(NamedTuple):
    """`total` also counts the MPI's daemons and the node's supervisor."""

    total: Usage
    ranks: list[tuple[int, Usage]]
    supervisor_cpu_seconds: float


class RankEnd(NamedTuple):
    """How one rank ended. `status` is an exit code, or minus a signal's number."""

    rank: int
    status: int
    aborted: bool = False  # it called MPI_Abort, or its MPI gave up
    initialized: bool = False  # it had begun MPI_Init
    finalized: bool | None = None  # None where the MPI's protocol does not tell
    out_of_memory: bool = False
    problem: str = ""  # our own account, where the status does not say it all
    stderr_tail: str = ""
    next_step: str = ""
    mpi_program: str = ""  # a program of this rank that surely calls MPI_Init
    cut_off: str = ""  # an MPI program that ran without the variables that lead to the launcher
    own_abort: bool = False  # the program itself is known to have called MPI_Abort

    @property
    def failed(self) -> bool:
        return self.status != 0 or self.aborted

    @property
    def exit_code(self) -> int:
        return exit_code_of(self.status) or int(self.aborted)

    def how(self) -> str:
        if self.problem:
            return self.problem
        if self.aborted:
            return f"aborted the job (MPI_Abort) with code {self.status}"
        if self.out_of_memory:
            return "was killed for using too much memory (SIGKILL)"
        return describe_status(self.status)


def exit_code_of(status: int) -> int:
    return 128 - status if status < 0 else status


def describe_status(status: int) -> str:
    return f"was killed by {signal_name(-status)}" if status < 0 else f"exited with code {status}"


class Outcome(NamedTuple):
    """How an attempt ended, and why. `kind` is one of the constants at the top of this file."""

    kind: str
    exit_code: int
    message: str = ""
    node: int | None = None  # where the cause lay
    rank: int | None = None
    stderr_tail: str = ""
    out_of_memory: bool = False
    next_step: str = ""

    @property
    def problem(self) -> Problem:
        return Problem(self.message, self.next_step)

    @property
    def final(self) -> bool:
        """Whether a restart by the batch system should take this result instead of computing."""
        return self.kind in (FINISHED, FAILED, LIMIT, STOPPED)
