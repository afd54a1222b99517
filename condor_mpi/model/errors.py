"""The errors that users see, and the exit codes that are ours."""

LIMIT_REACHED = 124
OUR_FAILURE = 125
CANNOT_RUN = 126
NOT_FOUND = 127


class CondorMpiError(Exception):
    """A failure whose text is ready for the user: what happened, the evidence, the next step."""

    def __init__(self, message: str, exit_code: int = OUR_FAILURE) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class UsageError(CondorMpiError):
    """An option, value or file that the user gave cannot be used. Trying again will not help."""
