"""The proxy for Open MPI, whose ranks speak PMIx. It also works around faults in spawning."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from condor_mpi.lean import re, socket
from condor_mpi.model.hints import Callable
from condor_mpi.model.launch.installation import MPICH_KIN
from condor_mpi.mpi import pmix
from condor_mpi.node.loop import Loop
from condor_mpi.node.net.sockets import Channel
from condor_mpi.node.ranks.launch.proxy import Proxy
from condor_mpi.protocol.tasks import Task, never

_PMIX_ADDRESS = re.compile(r"(?<=tcp4://)([\d.]+):(\d+)")
_FOR_EARLIER_TO_END, _BETWEEN_LOOKUPS = 1.0, 0.05
_LONGEST_LOOKUP = 600  # as in Open MPI itself


class PmixProxy(Proxy):
    """Listens in the daemon's place, by replacing the daemon's address in the rank's variables."""

    LEADS_TO_US = "PMIX_NAMESPACE"

    def __init__(self, loop: Loop, on_news: Callable[[], object], given: Mapping[str, str]) -> None:
        super().__init__(loop, on_news)
        self._spoke_pmi = self._has_spawned = False
        self._lookup, self._look_until = b"", 0.0
        self._listener = socket.socket()
        self._listener.bind((b"127.0.0.1", 0))
        self._listener.listen()
        self._listener.setblocking(False)
        for name, value in given.items():
            if name.startswith("PMIX_SERVER_URI") and (found := _PMIX_ADDRESS.search(value)):
                self._daemon = found[1].encode(), int(found[2])
                ours = "{}:{}".format(*self._listener.getsockname())
                self.variables[name] = _PMIX_ADDRESS.sub(ours, value)
        if self.variables:
            self.overhears = True
            loop.watch(self._listener.fileno(), self._accept)

    def guard(self) -> None:
        """Offer the rank a PMI socket. Only a program of the MPICH family would write to it."""

        def spoken_to(request: bytes) -> None:
            if b"cmd=" in request:
                self._spoke_pmi, self.abort_code = True, 1
                self._on_news()

        self._rank_ends.append(Channel(self._loop, self._pmi_socket(), spoken_to, lambda: None))

    def foreign_family(self, stderr_tail: bytes) -> str:
        refused = b"unsupported PMI version PMIx" in stderr_tail  # MPICH 5 notices by itself
        return MPICH_KIN if self._spoke_pmi or refused else ""

    def _passed_on(self, message: bytes, spawns: bool) -> bytes:
        """Return what the daemon is to get for this message. `mpi.pmix` explains the changes."""
        if spawns and self._has_spawned:
            # Open MPI 5 finds no room while the processes of an earlier spawn are still ending.
            self._loop.tasks.start(self._send_later(self._spawn(message), _FOR_EARLIER_TO_END))
            return b""
        if spawns:
            self._has_spawned = True
            return self._spawn(message)
        if not self.spawn_in:
            return message
        if fence := pmix.connect_as_fence(message):
            self.connecting = self.is_spawned
            self._on_news()
            return fence
        if lookup := pmix.lookup_without_waiting(message):
            self._lookup, self._look_until = lookup, self._loop.now() + _LONGEST_LOOKUP
        return lookup or message

    def _send_later(self, message: bytes, seconds: float) -> Task[None]:
        yield from self._loop.tasks.until(never, seconds)
        self._daemon_ends[-1].write(message)

    def _answered(self, reply: bytes) -> bool:
        self.connecting = False
        if self._loop.now() < self._look_until and pmix.is_refusal(reply, self._lookup):
            self._loop.tasks.start(self._send_later(self._lookup, _BETWEEN_LOOKUPS))
            return False
        return True

    def _accept(self) -> None:
        conversation = pmix.Conversation()

        def overhear(data: bytes) -> bytes:
            passed = b"".join(self._passed_on(*one) for one in conversation.feed(data))
            self.finalized = conversation.finalized or None
            if self.abort_code is None:
                self.abort_code = conversation.abort_code
            return passed

        with suppress(OSError):
            rank, _ = self._listener.accept()
            daemon = socket.socket()
            daemon.setblocking(False)
            daemon.connect_ex(self._daemon)  # what is written meanwhile waits in the channel
            # PMIx 3 often hangs up instead of answering MPI_Finalize. A rank that saw neither
            # would wait for 2 s.
            self._join(
                rank,
                daemon,
                overhear,
                lambda: conversation.finalized,
                lambda: conversation.admitted,
            )

    def close(self) -> None:
        super().close()
        if self._listener.fileno() >= 0:
            self._loop.watch(self._listener.fileno(), None)
            self._listener.close()
