"""Wait on a job. Its run record is read often, but the busy schedd is asked less and less often."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress

from condor_mpi.access.errors import CommandError, NoExitCodeError, ScheddError, WaitTimeoutError
from condor_mpi.access.follow import control
from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.status import Status, state_of, status_of
from condor_mpi.access.follow.stuck_shadow import MISSED_END, stuck_attempt
from condor_mpi.access.htcondor import slots
from condor_mpi.model.errors import LIMIT_REACHED
from condor_mpi.model.values import format_duration

_TICK, _LONGEST_TICK = 0.1, 0.5  # seconds between two readings of the record
_SOONEST, _LATEST = 0.25, 10.0  # seconds between two questions to the schedd
_BRISK, _BRISK_FOR = 0.03, 1.0  # look more often once the nodes leave, as the end is near
_SCHEDD_PATIENCE = 600.0  # a schedd that restarts keeps its jobs
_PING_EVERY, _PING_PATIENCE = 30.0, 90.0  # NFS may hide a reply for a minute
_SPOOLING_INPUT = 16  # the HoldReasonCode of a hold that ends by itself


def watch(info: JobInfo, timeout: float | None = None) -> Iterator[Status]:
    """Yield the status several times a second, until the job has ended or stays held."""
    began = news_at = asked_at = answered_at = probed_at = time.monotonic()
    info.refresh()
    seen = None
    while True:
        status, now = status_of(info), time.monotonic()
        yield status
        if status.ended or _stays_held(info):
            return
        if timeout is not None and now - began >= timeout:
            raise WaitTimeoutError(
                f"job {info.id} is still {status.state} after {format_duration(timeout)}.",
                LIMIT_REACHED,
            )
        if seen != (news := (status.state, status.phase, len(info.attempts()))):
            seen, news_at = news, now
        is_ending = status.phase == "leaving" and now - news_at < _BRISK_FOR
        time.sleep(_BRISK if is_ending else min(max(_TICK, (now - news_at) / 1000), _LONGEST_TICK))
        if not info.queued:
            if timeout is None and now - max(asked_at, news_at) > _PING_EVERY:
                _ping(info)
                asked_at = time.monotonic()
        elif is_ending or now - asked_at > min(max(_SOONEST, (now - news_at) / 10), _LATEST):
            try:
                info.refresh()
            except ScheddError:
                if now - answered_at > _SCHEDD_PATIENCE:
                    raise
            else:
                answered_at = now
                if now - probed_at > _PING_EVERY:
                    _check_for_a_hang(info)
                    probed_at = now
            asked_at = time.monotonic()


def _stays_held(info: JobInfo) -> bool:
    """Whether the job is held, and HTCondor has no rule that would release it."""
    if state_of(info) != "held" or info.get("HoldReasonCode") == _SPOOLING_INPUT:
        return False
    assert info.ad is not None
    return "PeriodicRelease" not in info.ad or str(info.ad.lookup("PeriodicRelease")) == "false"


def _check_for_a_hang(info: JobInfo) -> None:
    """Raise `NoExitCodeError` if a known fault of HTCondor keeps the job from ever ending."""
    with suppress(ScheddError):
        if state_of(info) == "idle" and slots.is_forgotten(info.ad):
            raise NoExitCodeError(
                "gave up waiting: the schedd has been restarted, and will never start the job.",
                next_step=f"`condor-mpi why {info.id}`.",
            )
    # A job whose shadow is stuck shows as idle after a hold and a release.
    if state_of(info) in ("running", "idle") and stuck_attempt(info):
        raise NoExitCodeError(
            f"gave up waiting: the job's {MISSED_END}", next_step=f"`condor-mpi why {info.id}`."
        )


def _ping(info: JobInfo) -> None:
    """Raise `NoExitCodeError` unless the job answers a command, or is ending.

    With no schedd to ask, only an answer shows that the job was not killed outright.
    """
    try:
        control.command(info, "usage", _PING_PATIENCE, ping=True)
    except CommandError as error:
        if status_of(info).phase not in (None, "leaving"):
            raise NoExitCodeError(
                f"gave up waiting: {error.message}", next_step=error.next_step
            ) from error


def final_code(status: Status) -> int:
    """The exit code in the last status that `watch` gave."""
    if status.state == "held":
        text = f"is held: {(status.reason or 'no reason given').rstrip('.')}."
    elif status.exit_code is None:
        text = "is gone, and left no exit code."
    else:
        return status.exit_code
    raise NoExitCodeError(f"job {status.job} {text}", next_step=f"`condor-mpi why {status.job}`.")
