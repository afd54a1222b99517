"""The job attributes that make a restart wait for the slots that the job had.

They are set while finished output is on its way, since only the old hosts can read its kept copies.
HTCondor cannot put one node of a parallel job on a given host. But if only the old slots match, the
job needs all of them. A group has a way of its own, in `model/groups/gather_log.py`.
"""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.lean import re
from condor_mpi.model import ads

# Seconds. HTCondor can block a slot for ten minutes after a crash, and must then hand it out. A
# waiting parallel job holds up all later ones, so this does not grow with the program's time.
WAIT = 780
AFTER = "CondorMpiOldSlotsAfter"  # the start whose slots are wanted, or 0
_IS_OLD, _NAMES = "CondorMpiIsOldSlot", "CondorMpiOldSlots"
_CLAUSE = (
    f"MY.{AFTER} =!= MY.JobCurrentStartDate || time() - MY.EnteredCurrentStatus > {WAIT} "
    f"|| MY.{_IS_OLD}"
)
# The parts of a slot's name that do not count. A slot that is carved from `slot1@HOST` is named
# `slot1_N@HOST`, with a new N each time. If all nodes are on one host, any slots there will do.
_CARVED, _ALL_BUT_HOST = "_[0-9]+@", "^[^@]*@"
_PIECE = 2000  # characters; chirp limits the length of a value


def attributes(slots: Sequence[str], requirements: str, start: str) -> dict[str, str]:
    """The expressions to set, in this order. The last one makes the others take effect."""
    ignored = _CARVED if len({slot.partition("@")[2] for slot in slots}) > 1 else _ALL_BUT_HOST
    names = ",".join(sorted({re.sub(ignored, "@", slot) for slot in slots}))
    pieces = [names[at : at + _PIECE] for at in range(0, len(names), _PIECE)]
    found = {f"{_NAMES}{number}": ads.quote(piece) for number, piece in enumerate(pieces)}
    joined = ", ".join(f"MY.{name}" for name in found)
    found[_IS_OLD] = f'stringListIMember(replace("{ignored}", TARGET.Name, "@"), strcat({joined}))'
    if AFTER not in requirements:
        found["Requirements"] = f"({requirements}) && ({_CLAUSE})"
    return {**found, AFTER: start}
