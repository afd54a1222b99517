"""Whether `submit` queues a job of several nodes as a group, or in the parallel universe."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from condor_mpi.access.errors import ScheddError
from condor_mpi.access.htcondor import fit, slots
from condor_mpi.access.htcondor.schedd import ClassAd, is_allowed, value
from condor_mpi.model.errors import Problem, UsageError

SETTING = "CONDOR_MPI_GROUPS"
FORBIDDEN = f"this site does not allow groups ({SETTING})"


class Choice(NamedTuple):
    is_group: bool
    reason: str
    slots: list[slots.Slot]  # those that would serve the job; empty if the pool cannot be asked

    def describe(self) -> str:
        kind = "a group of ordinary jobs" if self.is_group else "a parallel job"
        return f"{kind}, as {self.reason}"


def choose(wish: bool | None) -> Choice:
    """Choose the kind of job. `wish` is True for --group, False for --no-group, and else None.

    A pool that cannot be reached is no error here. The slots serve only to choose defaults, and
    queueing the job reports the trouble.
    """
    dedicated: list[slots.Slot] = []
    every = None
    with suppress(ScheddError):
        dedicated = slots.serving(slots.dedicated_slots(), value(slots.schedd_ad(), "Name", ""))
        every = slots.read_slots() if wish or not dedicated else []
    if wish is not None:
        return Choice(wish, f"--{'no-' * (not wish)}group asks", every or dedicated)
    if dedicated or every is None:
        reason = "the pool has dedicated slots" if dedicated else "the pool cannot be asked"
        return Choice(False, reason, dedicated)
    if not is_allowed(SETTING):
        return Choice(False, FORBIDDEN, every)
    return Choice(True, "the pool has no dedicated slots for this access point", every)


def check(choice: Choice, has_container: bool) -> None:
    """Refuse a choice that the site or --container rules out. This is for jobs of several nodes."""
    if choice.is_group and not is_allowed(SETTING):
        raise UsageError(f"{FORBIDDEN}.", next_step="leave out --group.")
    if has_container and not choice.is_group:
        raise UsageError(
            f"--container needs a group, but this would be {choice.describe()}.",
            next_step="add --group." if is_allowed(SETTING) else "use one node.",
        )


def with_way_out(misfit: Problem, job: ClassAd) -> Problem:
    """For a parallel job that the dedicated slots cannot hold, add whether --group would help."""
    if not is_allowed(SETTING):
        return misfit
    if fit.explain_among(job, slots.read_slots()):
        return Problem(misfit.text, f"{misfit.next_step} With --group it would not fit either.")
    return Problem(
        misfit.text, f"add --group, to use any of the pool's slots. Or {misfit.next_step}"
    )
