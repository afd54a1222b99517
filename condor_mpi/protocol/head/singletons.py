"""Tell whether ranks that exited with 0 each ran as a *singleton*, a world of one process."""

from __future__ import annotations

from condor_mpi.model.errors import OUR_FAILURE
from condor_mpi.model.launch.installation import Installation
from condor_mpi.model.outcome import FAILED, Outcome, RankEnd
from condor_mpi.model.values import some


class Singletons:
    def __init__(self) -> None:
        self._mpi_program = ""
        self._cut_off: dict[int, str] = {}  # programs by rank

    def rank_ended(self, end: RankEnd) -> None:
        self._mpi_program = self._mpi_program or end.mpi_program
        if end.cut_off:
            self._cut_off[end.rank] = end.cut_off

    def verdict(self, mpi: Installation, any_contact: bool) -> Outcome | None:
        """Return a failure if the ranks ran as singletons, or else None.

        A single rank that ran a program alone is no failure, as it may have prepared for the rest.
        """
        if self._mpi_program and not any_contact:
            message = (
                f"{self._mpi_program} is an MPI program, but no rank of it ever contacted the "
                f"launcher of {mpi.title}. So any that called MPI_Init ran alone, as rank 0 of 1. "
                "Its MPI "
                "may be built for another launcher, or its environment may have been cleared."
            )
            step = (
                "name the program's own MPI with --mpi-prefix, and keep the ranks' variables. "
                "If it was not meant to call MPI_Init, add --no-mpi-check."
            )
        elif len(ranks := sorted(self._cut_off)) > 1:
            message = (
                f"{self._cut_off[ranks[0]]} is an MPI program, but ranks {some(map(str, ranks))} "
                f"started it without the variables that lead to the launcher of {mpi.title}. So "
                "each copy ran alone, as rank 0 of 1."
            )
            step = (
                "keep the ranks' variables. If each copy is meant to run alone, add --no-mpi-check."
            )
        else:
            return None
        return Outcome(FAILED, OUR_FAILURE, message, next_step=step)
