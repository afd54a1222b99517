"""Stand between a rank and its MPI daemon, passing everything on but the rank's end.

So we learn whether the rank has called MPI_Init, MPI_Finalize or MPI_Abort, and neither side
hears that the other has gone: the launcher would kill the other ranks, and a rank would kill
itself, before they could save their work.

A guarded proxy also keeps a rank of the other MPI family from starting as a world of its own.
"""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Callable

from condor_mpi.model.installation import MPICH_KIN, OPEN_MPI
from condor_mpi.mpi.pmix import Conversation
from condor_mpi.node.loop import Loop
from condor_mpi.node.net.sockets import Channel

_PMIX_ADDRESS = re.compile(r"(?<=tcp4://)([\d.]+):(\d+)")
_HYDRAS_FILE = re.compile(rb"(?<=value=)/tmp/hydra_hwloc_xmlfile_\w+")
_NO_SUCH_COMPONENT = "this-job-is-not-started-by-open-mpi"
_PMI_FD = 9  # the highest that a script can name, and seldom used


class Proxy:
    """As it is, for a rank with no launcher. `on_news` is called when a flag changes."""

    def __init__(self, loop: Loop, on_news: Callable[[], object]) -> None:
        self._loop, self._on_news = loop, on_news
        self.initialized = False
        self.finalized: bool | None = None
        self.abort_code: int | None = None
        self.variables: dict[str, str] = {}  # that lead the rank to us
        self.descriptors: dict[int, int] = {}
        self._rank_ends: list[Channel] = []
        self._daemon_ends: list[Channel] = []
        self._handed_over: list[socket.socket] = []

    def _pmi_socket(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._handed_over.append(theirs)
        self.variables["PMI_FD"], self.descriptors[_PMI_FD] = str(_PMI_FD), theirs.fileno()
        return ours

    def guard(self) -> None:
        """Make MPI_Init fail in a program of the other family."""

    def foreign_family(self, stderr_tail: bytes) -> str:
        """The MPI of a rank that has run into the guard."""
        return ""

    def _join(
        self,
        rank: socket.socket,
        daemon: socket.socket,
        may_pass: Callable[[bytes], bool],
        may_hang_up: Callable[[], bool] = lambda: False,
    ) -> None:
        def from_rank(data: bytes) -> None:
            before = self.initialized, self.abort_code
            if may_pass(data):
                to_daemon.write(data)
            self.initialized = True
            if before != (self.initialized, self.abort_code):
                self._on_news()

        def from_daemon(data: bytes) -> None:
            self._answered(data)
            to_rank.write(data)

        def daemon_gone() -> None:
            if may_hang_up():
                to_rank.close()

        to_rank = Channel(self._loop, rank, from_rank, lambda: None)
        to_daemon = Channel(self._loop, daemon, from_daemon, daemon_gone)
        self._rank_ends.append(to_rank)
        self._daemon_ends.append(to_daemon)

    def _answered(self, reply: bytes) -> None:
        pass

    def started(self) -> None:
        """The rank now has its descriptors."""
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


class PmiProxy(Proxy):
    """Hydra hands each rank a socket, and speaks lines of text over it."""

    def __init__(self, loop: Loop, on_news: Callable[[], object], descriptor: int) -> None:
        super().__init__(loop, on_news)
        self.finalized = False
        self._files: set[bytes] = set()
        self._join(self._pmi_socket(), socket.socket(fileno=descriptor), self._may_pass)

    def guard(self) -> None:
        """Users often choose a `pml` themselves, but never a `bml`, of which there is only one."""
        self.variables.update(OMPI_MCA_pml=_NO_SUCH_COMPONENT, OMPI_MCA_bml=_NO_SUCH_COMPONENT)

    def foreign_family(self, stderr_tail: bytes) -> str:
        # It may fail even earlier, or lack the help files that would name the component.
        # The bare name is no sign: any program may print its environment.
        signs = rf"Component:\s+{_NO_SUCH_COMPONENT}|ompi_mpi_init:|mpi_init:startup:"
        return OPEN_MPI if re.search(signs.encode(), stderr_tail) else ""

    def _may_pass(self, request: bytes) -> bool:
        command = re.match(rb"[ \d]*cmd=(\w+)", request)
        if command and command[1] == b"abort":
            code = re.search(rb"exitcode=(-?\d+)", request)
            self.abort_code = int(code[1]) & 0xFF if code else 1
            return False
        if command and command[1] in (b"init", b"finalize"):
            self.finalized = command[1] == b"finalize"
        return True

    def _answered(self, reply: bytes) -> None:
        self._files.update(_HYDRAS_FILE.findall(reply))

    def remove_files(self) -> None:
        """Hydra is killed, and so cannot remove what it wrote for the ranks."""
        while self._files:
            with suppress(OSError):
                os.unlink(self._files.pop())


class PmixProxy(Proxy):
    """Open MPI's ranks dial their daemon at an address that is in their environment."""

    def __init__(self, loop: Loop, on_news: Callable[[], object], given: Mapping[str, str]) -> None:
        super().__init__(loop, on_news)
        self._spoke_pmi = False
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
            loop.watch(self._listener.fileno(), self._accept)

    def guard(self) -> None:
        def spoken_to(request: bytes) -> None:
            if b"cmd=" in request:
                self._spoke_pmi, self.abort_code = True, 1
                self._on_news()

        self._rank_ends.append(Channel(self._loop, self._pmi_socket(), spoken_to, lambda: None))

    def foreign_family(self, stderr_tail: bytes) -> str:
        refused = b"unsupported PMI version PMIx" in stderr_tail  # MPICH 5 notices by itself
        return MPICH_KIN if self._spoke_pmi or refused else ""

    def _accept(self) -> None:
        conversation = Conversation()

        def overhear(data: bytes) -> bool:
            conversation.feed(data)
            self.finalized = conversation.finalized or None
            if self.abort_code is None:
                self.abort_code = conversation.abort_code
            return True

        with suppress(OSError):
            rank, _ = self._listener.accept()
            daemon = socket.socket()
            daemon.setblocking(False)
            daemon.connect_ex(self._daemon)  # what is written meanwhile waits in the channel
            # PMIx 3 often hangs up instead of answering MPI_Finalize. A rank that saw neither
            # would wait for 2 s.
            self._join(rank, daemon, overhear, lambda: conversation.finalized)

    def close(self) -> None:
        super().close()
        if self._listener.fileno() >= 0:
            self._loop.watch(self._listener.fileno(), None)
            self._listener.close()
