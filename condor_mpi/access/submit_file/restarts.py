"""The lines of a submit file that say when HTCondor may start a job again."""

from __future__ import annotations

STARTS = 20
CHECKPOINTING_STARTS = 100
# The value of `on_exit_remove`: a job goes back to the queue if the wrapper has set the flag.
# An earlier attempt may have left the flag set, so a job that has succeeded leaves all the same.
REQUEUE = "CondorMpiRequeue =!= true || ExitCode =?= 0 || NumJobCompletions > 20"


def restart_policy(starts: int, also: str = "", only_if: str = "") -> dict[str, str]:
    """The lines that hold a job once HTCondor has started it more than `starts` times.

    Some errors that hold any other job make HTCondor restart a parallel one, without end and before
    the wrapper can act. `also` is the user's own condition for a hold. The limit applies only while
    `only_if` is true.

    Each `condor_release` allows as many starts again. A shadow that is already leaving may count a
    hold that then does not happen. Its HoldReasonCode stays in the job's ad until a release, so the
    job is also held for that code.
    """
    reason = '"condor-mpi: HTCondor keeps restarting this job; `condor-mpi why` gives the causes"'
    limit = f"NumShadowStarts > {starts} * (1 + (NumHolds ?: 0)) || HoldReasonCode =?= 3"
    limit = f"{only_if} && ({limit})" if only_if else limit
    theirs = f"(({also}) || false)"  # a number counts as a truth value too
    return {
        "periodic_hold": f"({limit}) =?= true || ({also})" if also else limit,
        "periodic_hold_reason": f"{theirs} =?= true ? undefined : {reason}" if also else reason,
    }
