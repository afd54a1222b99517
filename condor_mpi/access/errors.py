"""What can go wrong while following a job. Each one's text is ready to be shown to a user."""

from __future__ import annotations

from pathlib import Path

from condor_mpi.model.errors import CondorMpiError, UsageError


class _OneLine(CondorMpiError):
    """An error that prints its message and its next step on one line."""

    def __str__(self) -> str:
        return f"{self.message} Next: {self.next_step}" if self.next_step else self.message


class UnknownJobError(UsageError, _OneLine):
    """The queue, the history and the run records have no such job."""


class IsArrayError(UsageError, _OneLine):
    """An array was named where one job is needed. `folder` holds the array's plan."""

    def __init__(self, name: str, folder: Path) -> None:
        step = f"name one of its tasks; `condor-mpi status --all {name}` lists their jobs."
        super().__init__(f"{name} is an array of jobs.", next_step=step)
        self.folder = folder


class ScheddError(_OneLine):
    """The schedd cannot be reached, or has refused."""


class CommandError(_OneLine):
    """The job cannot take a command now, has refused it, or has not confirmed it."""


class NoExitCodeError(_OneLine):
    """Waiting will bring no exit code: the job is held, or it vanished without leaving one."""


class WaitTimeoutError(CondorMpiError):
    """The time to wait has passed. The job goes on."""
