"""What can go wrong while following a job. Each one's text is ready to be shown to a user."""

from __future__ import annotations

from condor_mpi.model.errors import CondorMpiError, UsageError


class UnknownJobError(UsageError):
    """The queue, the history and the run records have no such job."""


class ScheddError(CondorMpiError):
    """The schedd cannot be reached, or has refused."""


class CommandError(CondorMpiError):
    """The job cannot take a command now, has refused it, or has not confirmed it."""


class NoExitCodeError(CondorMpiError):
    """Waiting will bring no exit code: the job is held, or it vanished without leaving one."""


class WaitTimeoutError(CondorMpiError):
    """The time to wait has passed. The job goes on."""
