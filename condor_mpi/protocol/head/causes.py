"""What has gone wrong in one launch, and which of it came first.

A rank that fails takes others down, and their reports can arrive before its own. So each cause is
rated by how likely it is to be the result of another. The lowest rating is reported.
"""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping

from condor_mpi.model.errors import OUR_FAILURE
from condor_mpi.model.hints import TYPE_CHECKING
from condor_mpi.model.launch.installation import MPICH, MVAPICH, OPEN_MPI
from condor_mpi.model.outcome import FAILED, LOST, Outcome, RankEnd, describe_status
from condor_mpi.model.values import some
from condor_mpi.protocol import messages
from condor_mpi.protocol.head.nodes import Nodes

if TYPE_CHECKING:
    from condor_mpi.protocol.head.launch import Plan

_LOST_A_PEER = 14  # the exit code of an Open MPI 5 rank that has lost a peer
_EITHER_CRASH = "This MPI can crash when a peer dies, so any of these crashes may have been first."
_CRASH_OR_ABORT = "This MPI can crash when a peer aborts, but the crash may also have come first."
_CRASHED = (-signal.SIGSEGV, 128 + signal.SIGSEGV)  # the second through a shell
# In a world of one process, such as a manager's, MPICH says this and exits with no abort request.
_GAVE_UP = r"Abort\(\d+\) on node \d+[^:\n]*: Fatal error in "
_BUILT_WITHOUT_SLURM = (
    "this Open MPI was built without Slurm support, and so cannot run two nodes on one host. Ask "
    "for nodes so large that each needs a host of its own, or use another build."
)
_SEVERAL_PROGRAMS = (
    "use another build of the MPI (--mpi-prefix). Debian's Open MPI 5.0.7 is known to crash "
    "when one world has several programs."
)
_CLEAR, _MAYBE_CRASH_OF_MPI, _MAYBE_BYSTANDER, _LAUNCHER_ENDED = range(4)


class Causes:
    """The failures of one launch. The object is true once it has one. `node_of` is by rank."""

    def __init__(self, nodes: Nodes, plan: Plan, node_of: Mapping[int, int]) -> None:
        self._nodes, self._plan, self._node_of = nodes, plan, node_of
        self._causes: list[tuple[int, Outcome]] = []
        self.failures: list[RankEnd] = []
        self.left: list[RankEnd] = []  # exited with 0, but the others may be waiting for them
        self.dismissed: RankEnd | None = None  # one of those, whose end the launcher was shown

    def __bool__(self) -> bool:
        return bool(self._causes)

    @property
    def nodes(self) -> list[int]:
        return [outcome.node or 0 for _, outcome in self._causes]

    @property
    def only_the_launcher(self) -> bool:
        return all(rating == _LAUNCHER_ENDED for rating, _ in self._causes)

    def add(self, outcome: Outcome) -> None:
        """Add a cause that cannot be the result of another."""
        self._causes.append((_CLEAR, outcome))

    def rank_ended(self, end: RankEnd) -> None:
        if end.failed:
            self.failures.append(end)
            self._causes.append((self._suspicion(end), self.blame(end)))
        elif self._plan.mpi and not end.finalized:
            self.left.append(end)

    def launcher_ended(self, what: str, when: str, node: int, status: int, output: str) -> None:
        killed = status < 0 and not self.dismissed
        message = f"{what} {describe_status(status)} {when}."
        step = "see what it printed above. If nothing, submit the job again."
        mpi = self._plan.mpi
        several = len(self._plan.programs) > 1
        if mpi and mpi.family == OPEN_MPI and several and status in _CRASHED:
            step = _SEVERAL_PROGRAMS
        if re.search(r"Framework: +ess\s+Component: +slurm", output):
            step = _BUILT_WITHOUT_SLURM
        outcome = Outcome(LOST, OUR_FAILURE, message, node, stderr_tail=output, next_step=step)
        if self.dismissed and status != -signal.SIGKILL:
            outcome = self.deserted(self.dismissed)
        self._causes.append((_CLEAR if killed else _LAUNCHER_ENDED, outcome))

    def _suspicion(self, end: RankEnd) -> int:
        """Rate how likely it is that this rank failed only because another did.

        An MPI that has lost a peer aborts. Open MPI has an exit code for that, and others may
        crash.
        """
        family = self._plan.mpi.family if self._plan.mpi else None
        inside = end.initialized and not end.finalized
        if family in (MPICH, MVAPICH) and inside and end.status in _CRASHED and not end.aborted:
            return _MAYBE_CRASH_OF_MPI
        if family == OPEN_MPI:
            typical = inside and end.status == _LOST_A_PEER
        else:
            typical = end.aborted or (inside and bool(re.search(_GAVE_UP, end.stderr_tail)))
        if typical or end.status in (-signal.SIGABRT, -signal.SIGPIPE):
            return _MAYBE_BYSTANDER
        return _CLEAR

    def _who(self, rank: int) -> str:
        who = messages.rank_name(rank)
        who += " (spawned)" * (rank >= self._plan.layout.size)
        return f"{who} on {self._nodes.name(self._node_of[rank])}"

    def blame(self, end: RankEnd) -> Outcome:
        message = f"{self._who(end.rank)} {end.how()}."
        step = "raise request_memory." if end.out_of_memory else end.next_step
        node, rank = self._node_of[end.rank], None if end.rank == messages.DRIVER else end.rank
        return Outcome(
            FAILED, end.exit_code, message, node, rank, end.stderr_tail, end.out_of_memory, step
        )

    def deserted(self, end: RankEnd) -> Outcome:
        """The outcome for a rank that exited with 0 while the others were waiting for it."""
        call = "MPI_Finalize" if end.initialized else "MPI_Init"
        problem = f"exited with code 0 without calling {call}, which left the others waiting"
        return self.blame(end._replace(status=1, problem=problem))

    def verdict(self) -> Outcome:
        """The outcome of the most likely first cause, with the other failures added to its text."""
        rating, outcome = min(self._causes, key=lambda cause: cause[0])
        leaver = self.dismissed or next(iter(self.left), None)
        lost_a_peer = rating == _MAYBE_BYSTANDER and outcome.exit_code == _LOST_A_PEER
        aborter = next((end for end in self.failures if end.own_abort), None)
        doubt = ""
        if aborter and rating == _MAYBE_CRASH_OF_MPI:
            outcome, doubt = self.blame(aborter), _CRASH_OR_ABORT
        elif leaver and (lost_a_peer or rating == _MAYBE_CRASH_OF_MPI):
            outcome = self.deserted(leaver)
        elif rating == _MAYBE_CRASH_OF_MPI and [one[0] for one in self._causes].count(rating) > 1:
            doubt = _EITHER_CRASH
        others = [
            f"rank {end.rank} {end.how()}" for end in self.failures if end.rank != outcome.rank
        ]
        if others and outcome.rank is not None:
            outcome = outcome._replace(message=f"{outcome.message}\nAfter it: {some(others, 4)}.")
        return outcome._replace(message=f"{outcome.message}\n{doubt}".strip())
