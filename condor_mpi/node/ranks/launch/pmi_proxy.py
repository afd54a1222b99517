"""The proxy for MPICH and its kin, whose ranks speak PMI to the launcher Hydra."""

from __future__ import annotations

import os
from contextlib import suppress

from condor_mpi.lean import re, socket
from condor_mpi.model.hints import Callable
from condor_mpi.model.launch.installation import OPEN_MPI
from condor_mpi.mpi import spawn
from condor_mpi.node.loop import Loop
from condor_mpi.node.ranks.launch.proxy import Proxy

_HYDRAS_FILE = rb"(?<=value=)/tmp/hydra_hwloc_xmlfile_\w+"
_NO_SUCH_COMPONENT = "this-job-is-not-started-by-open-mpi"
_NO_PMIX = "this-job-has-no-pmix-server"
# Open MPI may fail even earlier, or lack the help files that would name the component. The bare
# name is no sign, since any program may print its environment.
_SIGNS_OF_OPEN_MPI = (
    rb"Component:\s+this-job-is-not-started-by-open-mpi|ompi_mpi_init:|mpi_init:startup:"
    rb"|\*\*\* An error occurred in MPI_Init"
)
# The last sign is for a library that lacks its help files.
_SIGNS_OF_PMIX = rb"Component:\s+this-job-has-no-pmix-server|the BFROPS framework|pmix_bfrops_base"


class PmiProxy(Proxy):
    """The proxy for Hydra, which hands each rank a socket and speaks lines of text over it."""

    def __init__(self, loop: Loop, on_news: Callable[[], object], descriptor: int) -> None:
        super().__init__(loop, on_news)
        self.overhears, self.finalized = True, False
        self._files: set[bytes] = set()
        self._spawning = b""  # the start of a request, which has several lines
        self._begins_again = False  # it has finalized, and its next request is still unanswered
        self._join(self._pmi_socket(), socket.socket(fileno=descriptor), self._to_pass)

    def guard(self) -> None:
        """Make Open MPI ask for components that do not exist.

        Users often override the `pml` component, but never the `bml`, of which there is only one.
        """
        self.variables.update(OMPI_MCA_pml=_NO_SUCH_COMPONENT, OMPI_MCA_bml=_NO_SUCH_COMPONENT)

    def foreign_family(self, stderr_tail: bytes) -> str:
        return OPEN_MPI if re.search(_SIGNS_OF_OPEN_MPI, stderr_tail) else ""

    def guard_pmix(self) -> None:
        """Make PMIx ask for a missing component. With just no server, the MPI would run alone."""
        self.variables["PMIX_MCA_bfrops"] = _NO_PMIX

    def missed_pmix(self, stderr_tail: bytes) -> bool:
        return "PMIX_MCA_bfrops" in self.variables and bool(re.search(_SIGNS_OF_PMIX, stderr_tail))

    def _to_pass(self, request: bytes) -> bytes:
        if self._spawning or request.startswith(b"mcmd=spawn"):
            *whole, self._spawning = (self._spawning + request).split(b"\nendcmd\n")
            return b"".join(self._spawn(spawn.through_shim(one + b"\nendcmd\n")) for one in whole)
        command = re.match(rb"[ \d]*cmd=(\w+)", request)
        if command and command[1] == b"abort":
            self.aborting_pid, self.abort_request = self._rank_ends[-1].sender, request
            code = re.search(rb"exitcode=(-?\d+)", request)
            self.abort_code = int(code[1]) & 0xFF if code else 1
            return b""
        if command and command[1] in (b"init", b"finalize"):
            self._begins_again = bool(self.finalized) and command[1] == b"init"
            self.finalized = command[1] == b"finalize"
        if not self._daemon_ends[-1].open:
            self._daemon_left()
        return request

    def _daemon_left(self) -> None:
        """Abort a second MPI program in the rank, as Hydra hangs up after the first one's end.

        Otherwise it would wait for ever.
        """
        if self._begins_again:
            self.came_again, self.abort_code = True, 1
            self._on_news()

    def _answered(self, reply: bytes) -> bool:
        self._begins_again = False
        self._files.update(re.findall(_HYDRAS_FILE, reply))
        return True

    def remove_files(self) -> None:
        """Remove the files that Hydra wrote for the ranks. It cannot, as we kill it."""
        while self._files:
            with suppress(OSError):
                os.unlink(self._files.pop())
