"""Send a job that is not a group back to the queue, to wait for an earlier attempt's slots.

HTCondor cannot put one node of a parallel job on a given host. But if only as many slots match as
the job has nodes, it needs them all. A group has its own way, in `model/groups/gather_log.py`.

Nothing is set before it is needed, as a busy schedd holds up all of chirp while it sets a value.
"""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.batch.htcondor.job_attributes import GAVE_BACK
from condor_mpi.lean import re
from condor_mpi.model import ads
from condor_mpi.model.hints import Callable

# Seconds. HTCondor can block a slot for ten minutes after a crash, and must then hand it out. A
# waiting parallel job holds up all later ones, so this does not grow with the program's time.
WAIT = 780
UNTIL = "CondorMpiOldSlotsUntil"
HOLDS = "CondorMpiHoldsBefore"  # the job's NumHolds when it began to wait
NAMES = "CondorMpiOldSlots"  # with a number from 0, for each piece of the list
_IS_OLD = "CondorMpiIsOldSlot"
_IS_AN_END = f"MY.{GAVE_BACK} =!= MY.JobCurrentStartDate"
_CLAUSES = {
    "Requirements": f"time() > (MY.{UNTIL} ?: 0) || MY.{_IS_OLD}",
    "OnExitRemove": _IS_AN_END,
    "OnExitHold": _IS_AN_END,
}
# The next attempt sets these, so that the exit counts neither as a run nor against `max_retries`.
AFTERWARDS = {UNTIL: "0", "NumJobCompletions": "0", "RequeueReason": "undefined", GAVE_BACK: "0"}
# What does not count before the first `@`. A slot that is carved from `slot1@HOST` is named
# `slot1_N@HOST`, with a new N each time. If all are on one host, any slots there will do.
_CARVED, _ALL_BUT_HOST = "_[0-9]+$", ".+"
_PIECE = 2000  # characters; chirp limits the length of a value


def wanted(needed: Sequence[str], present: Sequence[str]) -> list[str]:
    """The old slots that are needed, and for the other nodes slots that the job has now.

    The rest of its old slots may be what HTCondor could not give it.
    """
    return list(dict.fromkeys((*needed, *present)))[: len(present)]


def attributes(
    slots: Sequence[str], current: Callable[[str], str], start: str, now: float
) -> dict[str, str]:
    """The expressions to set, in this order. The last two make the others take effect.

    `current` gives an attribute's expression. `start` is this attempt's JobCurrentStartDate.
    """
    parts = [slot.split("@", 1) if "@" in slot else ("", slot) for slot in slots]
    ignored = _CARVED if len({host for _, host in parts}) > 1 else _ALL_BUT_HOST
    names = ",".join(sorted({f"{re.sub(ignored, '', own)}@{host}" for own, host in parts}))
    pieces = [names[at : at + _PIECE] for at in range(0, len(names), _PIECE)]
    found = {f"{NAMES}{number}": ads.quote(piece) for number, piece in enumerate(pieces)}
    joined = ", ".join(f"MY.{name}" for name in found)
    split = "splitSlotName(TARGET.Name)"
    offered = f'strcat(replace("{ignored}", {split}[0], ""), "@", {split}[1])'
    found[_IS_OLD] = f"stringListIMember({offered}, strcat({joined}))"
    for name, clause in _CLAUSES.items():
        theirs = current(name)
        if theirs.lower() == "undefined":
            theirs = "false" if name == "OnExitHold" else "true"  # HTCondor's defaults
        if not (theirs.lower() == "false" or UNTIL in theirs or GAVE_BACK in theirs):
            found[name] = f"({clause}) && ({theirs})"
    return {**found, UNTIL: str(int(now) + WAIT), GAVE_BACK: start}
