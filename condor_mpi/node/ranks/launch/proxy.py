"""A *proxy* passes the messages between a rank and its MPI daemon, but hides either one's end.

The messages show whether the rank has called MPI_Init, MPI_Finalize or MPI_Abort. If the launcher
heard that a rank had gone, it would kill the others. If a rank heard that its daemon had gone, it
would kill itself. Either way, the ranks could not save their work.

There are two families of MPI. MPICH and its kin have the launcher *Hydra*, and their ranks speak
*PMI*. Open MPI's ranks speak *PMIx*. A program of the wrong family would run as a world of one
process, so a proxy can set a *guard* that makes it fail instead.
"""

from __future__ import annotations

from condor_mpi.lean import re, socket
from condor_mpi.model.hints import Callable
from condor_mpi.mpi import spawn
from condor_mpi.node.loop import Loop
from condor_mpi.node.net.sockets import Channel

_NO_SUCH_LAUNCHER = "ranks-of-this-job-start-no-ranks"
_SIGNS_OF_A_LAUNCHER = (
    rb"(?i)(launcher|bootstrap|component)[^\n=]*[ :'\"]ranks-of-this-job-start-no-ranks"
    rb"|support recursive calls|plm_rsh_agent: condor-mpi"
)
_CHOOSE_A_LAUNCHER = ("HYDRA_LAUNCHER", "I_MPI_HYDRA_BOOTSTRAP", "PRTE_MCA_plm")
_PMI_FD = 57  # scripts use those up to 9, and round numbers


class Proxy:
    """The base class, used as is for a rank with no launcher. A changed flag calls `on_news`."""

    LEADS_TO_US = "PMI_FD"  # without this variable, a program cannot find its launcher

    def __init__(self, loop: Loop, on_news: Callable[[], object]) -> None:
        self._loop, self._on_news = loop, on_news
        self.overhears = False  # we see whatever the rank says to its daemon
        self.initialized = False
        self.finalized: bool | None = None
        self.abort_code: int | None = None
        self.aborting_pid = 0  # a process that has called MPI_Abort, and may return from that call
        self.abort_request = b""
        self.spawn_in = ""  # the node's working directory, if the rank may spawn processes
        self.tried_to_spawn = False  # although the job has no room for that
        self.came_again = False  # a second MPI program called a daemon that had hung up
        self.is_spawned = self.connecting = False  # `connecting` to the processes that spawned it
        self.variables: dict[str, str] = {}  # for the rank's environment, to lead it to us
        self.descriptors: dict[int, int] = {}
        self._rank_ends: list[Channel] = []
        self._daemon_ends: list[Channel] = []
        self._handed_over: list[socket.socket] = []

    @property
    def in_contact(self) -> bool:
        return self.initialized and not self.finalized

    def _pmi_socket(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._handed_over.append(theirs)
        self.variables["PMI_FD"], self.descriptors[_PMI_FD] = str(_PMI_FD), theirs.fileno()
        return ours

    def guard(self) -> None:
        """Make MPI_Init fail in a program of the other family."""

    def foreign_family(self, stderr_tail: bytes) -> str:
        """Return the MPI family of a rank that has failed because of `guard`, or else ""."""
        return ""

    def guard_pmix(self) -> None:
        """Make PMIx fail in a rank whose launcher does not speak it."""

    def missed_pmix(self, stderr_tail: bytes) -> bool:
        return False

    def guard_launchers(self) -> None:
        """Make any launcher that the rank starts fail. Open MPI 4's fails by itself."""
        self.variables.update(dict.fromkeys(_CHOOSE_A_LAUNCHER, _NO_SUCH_LAUNCHER))

    def ran_a_launcher(self, stderr_tail: bytes) -> bool:
        return _CHOOSE_A_LAUNCHER[0] in self.variables and bool(
            re.search(_SIGNS_OF_A_LAUNCHER, stderr_tail)
        )

    def _join(
        self,
        rank: socket.socket,
        daemon: socket.socket,
        to_pass: Callable[[bytes], bytes],
        may_hang_up: Callable[[], bool] = lambda: False,
        is_admitted: Callable[[], bool] = lambda: True,
    ) -> None:
        """Forward data between the two sockets. `to_pass` filters what the rank sends.

        The rank sees the daemon hang up only if `may_hang_up()`, or if not `is_admitted()`.
        """

        def from_rank(data: bytes) -> None:
            before = self.initialized, self.abort_code
            if passed := to_pass(data):
                to_daemon.write(passed)
            self.initialized = self.initialized or is_admitted()
            if before != (self.initialized, self.abort_code):
                self._on_news()

        def from_daemon(data: bytes) -> None:
            if self._answered(data):
                to_rank.write(data)

        def daemon_gone() -> None:
            if may_hang_up() or not is_admitted():
                to_rank.close()
            self._daemon_left()

        to_rank = Channel(self._loop, rank, from_rank, lambda: None)
        to_daemon = Channel(self._loop, daemon, from_daemon, daemon_gone)
        self._rank_ends.append(to_rank)
        self._daemon_ends.append(to_daemon)

    def _daemon_left(self) -> None:
        pass

    def _spawn(self, request: bytes) -> bytes:
        """Return a request to spawn as the daemon is to get it, or nothing if it is refused."""
        if self.spawn_in:
            return spawn.with_alias(request, self.spawn_in)
        self.tried_to_spawn, self.abort_code = True, 1
        return b""

    def _answered(self, reply: bytes) -> bool:
        """Look at the daemon's reply. Returns whether to pass it on to the rank."""
        return True

    def started(self) -> None:
        """Close our copies of the sockets that the rank has inherited."""
        while self._handed_over:
            self._handed_over.pop().close()

    def drain(self) -> None:
        for channel in self._rank_ends:
            while channel.read():
                pass

    def close(self) -> None:
        for channel in (*self._rank_ends, *self._daemon_ends):
            channel.close()

    def remove_files(self) -> None:
        """Blocks."""
