"""One rank, and the account of how it has ended."""

from __future__ import annotations

import time
from collections.abc import Sequence

from condor_mpi.model.errors import OUR_FAILURE, Problem
from condor_mpi.model.outcome import ROOM_TO_SPAWN, RankEnd
from condor_mpi.node.ranks.launch.proxy import Proxy
from condor_mpi.node.ranks.streams import Source
from condor_mpi.protocol.messages import Start

Process = tuple[int, str]  # its id and its executable

# MPICH and its kin say this on stderr, and some in their request. Their own aborts lack it.
_OWN_ABORT = b"application called MPI_Abort"


class Rank:
    def __init__(self, number: int, start: Start, key: int) -> None:
        self.number, self.start, self.key = number, start, key  # the launcher knows it by `key`
        self.pid = self.tag = 0
        self.cwd, self.began = "", time.time()
        self.status: int | None = None
        self.proxy: Proxy
        self.sources: Sequence[Source] = ()
        self.told_to_stop = 0  # the number of the stop signal that it was sent
        self.killed = False
        self.mpi_program = self.gave_up = ""
        # The names of MPI programs below this rank that lacked the launcher's variables.
        self.cut_off: dict[Process, str] = {}

    @property
    def running(self) -> bool:
        return bool(self.pid) and self.status is None

    def end(self, status: int, out_of_memory: bool, known: Problem) -> RankEnd:
        """Describe the rank's end for the head. `known` says why it could not start, if so."""
        proxy, tail = self.proxy, self.sources[1].tail if self.sources else b""
        end = RankEnd(
            self.number,
            status if proxy.abort_code is None else proxy.abort_code,
            aborted=proxy.abort_code is not None,
            initialized=proxy.initialized,
            finalized=proxy.finalized,
            out_of_memory=out_of_memory,
            problem=known.text,
            next_step=known.next_step,
            mpi_program=self.mpi_program if proxy.overhears else "",
            cut_off=next(iter(self.cut_off.values()), "") if proxy.overhears else "",
            own_abort=bool(proxy.abort_request) and _OWN_ABORT in proxy.abort_request + tail,
        )
        if found := self._stopped_by_us(tail, end.failed):
            return RankEnd(self.number, OUR_FAILURE, problem=found.text, next_step=found.next_step)
        return end._replace(stderr_tail=tail.decode(errors="replace")) if end.failed else end

    def _stopped_by_us(self, stderr_tail: bytes, failed: bool) -> Problem | None:
        """Return the explanation if one of our own checks has made the rank fail."""
        if self.proxy.tried_to_spawn:
            return Problem("called MPI_Comm_spawn, but no CPU of the job is free", ROOM_TO_SPAWN)
        if self.proxy.came_again:
            return Problem(
                "started a second MPI program, but this MPI allows one for each rank",
                "call mpirun for each program in your script, which then runs only once.",
            )
        if self.gave_up:
            step = "Open MPI 5 can lose a spawn. Submit the job again, or use another MPI."
            return Problem(self.gave_up, step)
        if self.proxy.ran_a_launcher(stderr_tail):
            return Problem(
                "started mpirun itself, which every rank would do",
                "add --script, to run the program once. With --no-script, every rank may do so.",
            )
        if failed and (family := self.proxy.foreign_family(stderr_tail)):
            return Problem(
                f"runs a program that was built for {family}, but the job's MPI is "
                f"{self.start.family} {self.start.version}",
                "name the program's own MPI with --mpi-prefix, or build it with the job's.",
            )
        if failed and self.proxy.missed_pmix(stderr_tail):
            return Problem(
                "runs a program that looks for a PMIx server, as Open MPI and some builds of MPICH "
                f"do. The job's MPI, {self.start.family} {self.start.version}, has none",
                "name an Open MPI 5 with --mpi-prefix, or build the program with another MPICH.",
            )
        return None
