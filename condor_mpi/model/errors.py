"""The errors that users see, and the exit codes that are ours."""

from __future__ import annotations

from condor_mpi.model.tuples import NamedTuple

TRY_AGAIN = 75  # a group's member exits so to go back to the queue; never a job's exit code
LIMIT_REACHED = 124
OUR_FAILURE = 125
CANNOT_RUN = 126
NOT_FOUND = 127


class Problem(NamedTuple):
    """What went wrong, and what the user can do about it."""

    text: str
    next_step: str = ""

    def __str__(self) -> str:
        return f"{self.text}\nNext: {self.next_step}" if self.next_step else self.text


class CondorMpiError(Exception):
    """A failure whose text is ready for the user: what happened, the evidence, the next step."""

    def __init__(self, message: str, exit_code: int = OUR_FAILURE, *, next_step: str = "") -> None:
        super().__init__(message)
        self.message, self.exit_code, self.next_step = message, exit_code, next_step

    @property
    def problem(self) -> Problem:
        return Problem(self.message, self.next_step)

    def __str__(self) -> str:
        return str(self.problem)


class UsageError(CondorMpiError):
    """An option, value or file that the user gave cannot be used. Trying again will not help."""
