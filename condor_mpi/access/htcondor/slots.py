"""The pool's slots as they would be with no job running.

A *static* slot has a fixed size. A *partitionable* slot is divided on demand: HTCondor carves a
*dynamic* slot out of it for each job. The *collector* is the part of HTCondor that lists all slots.
The *dedicated scheduler* starts parallel jobs, and uses only the slots that name it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from condor_mpi.access.errors import ScheddError
from condor_mpi.access.htcondor import releases
from condor_mpi.access.htcondor.schedd import PARALLEL, bindings, connection, value
from condor_mpi.model.ads import quote

# The unit in which ads count a resource, in bytes; 0 for things that are counted singly.
RESOURCES = {"Cpus": 0, "Memory": 1 << 20, "Disk": 1 << 10, "GPUs": 0}
# A job with this attribute needs all its slots from one ParallelSchedulingGroup, a set of slots
# that the administrator has named. That has nothing to do with condor-mpi's groups.
GROUPED = "WantParallelSchedulingGroups"


class Slot(NamedTuple):
    """A static slot, or a partitionable slot at its full size."""

    ad: Any
    name: str
    host: str
    scheduler: str  # the dedicated scheduler that it serves; may be empty
    partitionable: bool

    def amount(self, resource: str) -> float:
        return number_in(self.ad, resource)

    def room(self, requests: Mapping[str, float]) -> int:
        """How many nodes with these requests it holds."""
        fits = (self.amount(name) // size for name, size in requests.items() if size > 0)
        most = int(min(fits, default=1))
        return most if self.partitionable else min(most, 1)


def number_in(ad: Any, name: str) -> float:
    found = value(ad, name)
    return found if isinstance(found, (int, float)) else 0


def as_slot(ad: Any) -> Slot:
    """Make a `Slot` of an ad. A partitionable slot's ad is changed to show its full size."""
    if partitionable := bool(value(ad, "PartitionableSlot")):
        for resource in {*RESOURCES, *str(value(ad, "MachineResources") or "").split()}:
            if total := number_in(ad, f"TotalSlot{resource}"):
                ad[resource] = int(total)
    name, host, scheduler = (
        str(value(ad, attribute) or "") for attribute in ("Name", "Machine", "DedicatedScheduler")
    )
    return Slot(ad, name, host, scheduler, partitionable)


def read_slots(constraint: str = "true", carved: bool = False) -> list[Slot]:
    """Ask the collector for the matching slots. Dynamic slots are included only with `carved`."""
    htcondor2 = bindings()
    try:
        ads = htcondor2.Collector().query(
            htcondor2.AdType.Startd,
            constraint if carved else f"DynamicSlot =!= true && ({constraint})",
        )
    except htcondor2.HTCondorException as error:
        raise ScheddError(
            "the pool's collector cannot be reached.",
            next_step="see whether `condor_status` works here.",
        ) from error
    return sorted(map(as_slot, ads), key=lambda slot: (slot.host, slot.name))


def schedd_ad() -> Any:
    with connection():
        return bindings().Collector().locate(bindings().DaemonType.Schedd)


def is_forgotten(job: Any) -> bool:
    """Whether the schedd will never start this idle job. See `releases.forgets_parallel_jobs`."""
    if value(job, "JobUniverse") != PARALLEL:
        return False
    with connection():
        named = f"Name == {quote(schedd_of(job))}"
        wanted = ["CondorVersion", "DaemonStartTime"]
        ads = bindings().Collector().query(bindings().AdType.Schedd, named, wanted)
    return any(
        releases.forgets_parallel_jobs(releases.version_of(ad))
        and value(ad, "DaemonStartTime", 0) > value(job, "QDate")
        for ad in ads
    )


def dedicated_slots() -> list[Slot]:
    return read_slots("DedicatedScheduler =!= undefined")


def claim_timeout() -> int:
    """For how many seconds the dedicated scheduler keeps an idle slot. 0 means for ever."""
    return int(bindings().param.get("UNUSED_CLAIM_TIMEOUT", 600))


def starts_jobs_in_order() -> bool:
    return bool(bindings().param.get("DEDICATED_SCHEDULER_USE_FIFO", True))


def scheduler_name(schedd: str) -> str:
    """The name by which a slot's `DedicatedScheduler` refers to this schedd."""
    return f"DedicatedScheduler@{schedd}"


def serving(slots: Sequence[Slot], schedd: str) -> list[Slot]:
    """The slots that are dedicated to this schedd."""
    # The schedd finds its slots with ClassAd's ==, which ignores letter case.
    return [slot for slot in slots if slot.scheduler.lower() == scheduler_name(schedd).lower()]


def schedd_of(job: Any) -> str:
    return str(value(job, "GlobalJobId")).partition("#")[0]


def slots_for(job: Any, schedd: str | None = None) -> list[Slot]:
    """The slots that the job may use: the schedd's dedicated ones if it is parallel, else all."""
    if value(job, "JobUniverse") != PARALLEL:
        return read_slots()
    return serving(dedicated_slots(), schedd or schedd_of(job))
