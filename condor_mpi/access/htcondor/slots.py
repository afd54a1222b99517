"""The pool's slots as they would be with no job running, and whether a job could ever fit them.

A *static* slot has a fixed size. A *partitionable* slot is divided on demand: HTCondor carves a
*dynamic* slot out of it for each job. The *collector* is the part of HTCondor that lists all slots.
The *dedicated scheduler* starts parallel jobs, and uses only the slots that name it.

A slot's START expression is its own policy on which jobs it takes. It is ignored in judging whether
a job could ever fit, as it may depend on the time of day.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from condor_mpi.access.errors import ScheddError
from condor_mpi.access.htcondor import releases
from condor_mpi.access.htcondor.schedd import PARALLEL, bindings, connection, value
from condor_mpi.model.ads import quote
from condor_mpi.model.errors import Problem
from condor_mpi.model.groups import attributes
from condor_mpi.model.values import format_size, plural, some

# The unit in which ads count a resource, in bytes; 0 for things that are counted singly.
_RESOURCES = {"Cpus": 0, "Memory": 1 << 20, "Disk": 1 << 10, "GPUs": 0}
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|=\?=|&&|\|\||[?()[\]{}]""")
# A job with this attribute needs all its slots from one ParallelSchedulingGroup, a set of slots
# that the administrator has named. That has nothing to do with condor-mpi's groups.
GROUPED = "WantParallelSchedulingGroups"
_SEE_DOCTOR = "`condor-mpi doctor` prints the lines to send to the administrator."


class Slot(NamedTuple):
    """A static slot, or a partitionable slot at its full size."""

    ad: Any
    name: str
    host: str
    scheduler: str  # the dedicated scheduler that it serves; may be empty
    partitionable: bool

    def amount(self, resource: str) -> float:
        return _number(self.ad, resource)

    def room(self, requests: Mapping[str, float]) -> int:
        """How many nodes with these requests it holds."""
        fits = (self.amount(name) // size for name, size in requests.items() if size > 0)
        most = int(min(fits, default=1))
        return most if self.partitionable else min(most, 1)


def _number(ad: Any, name: str) -> float:
    found = value(ad, name)
    return found if isinstance(found, (int, float)) else 0


def as_slot(ad: Any) -> Slot:
    """Make a `Slot` of an ad. A partitionable slot's ad is changed to show its full size."""
    if partitionable := bool(value(ad, "PartitionableSlot")):
        for resource in {*_RESOURCES, *str(value(ad, "MachineResources") or "").split()}:
            if total := _number(ad, f"TotalSlot{resource}"):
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


def explain_no_slots(slots: Sequence[Slot], schedd: str) -> str:
    others = Counter(slot.scheduler for slot in slots if slot.scheduler)
    if not others:
        return "the pool has no dedicated slots, and parallel jobs run on no others."
    named = some(f'"{name}" ({plural(count, "slot")})' for name, count in others.most_common())
    return (
        f"the dedicated slots name another scheduler: {named}, "
        f'but this access point is "{scheduler_name(schedd)}".'
    )


def explain_fit(job: Any, schedd: str | None = None) -> Problem | None:
    """Say why the job can never run here, and what would fit. None if it could run some day.

    `job` is the whole ad. `schedd` is the schedd's name, which is needed if the job is not queued.
    """
    if (ours := slots_for(job, schedd)) or value(job, "JobUniverse") != PARALLEL:
        return explain_among(job, ours)
    return Problem(explain_no_slots(dedicated_slots(), schedd or schedd_of(job)), _SEE_DOCTOR)


def schedd_of(job: Any) -> str:
    return str(value(job, "GlobalJobId")).partition("#")[0]


def slots_for(job: Any, schedd: str | None = None) -> list[Slot]:
    """The slots that the job may use: the schedd's dedicated ones if it is parallel, else all."""
    if value(job, "JobUniverse") != PARALLEL:
        return read_slots()
    return serving(dedicated_slots(), schedd or schedd_of(job))


def explain_among(job: Any, slots: Sequence[Slot]) -> Problem | None:
    """Like `explain_fit`, given the slots that would serve the job."""
    if not slots:
        return Problem(
            "the pool has no slots.", "ask the administrator whether its hosts are down."
        )
    nodes = int(_number(job, attributes.SIZE) or _number(job, "MinHosts") or 1)
    requests = _requests(job, slots)
    allowed = list(slots)
    narrowed: list[str] = []
    for clause in _clauses(job, requests):
        accepted = [slot for slot in allowed if _satisfies(slot, job, clause)]
        if not accepted:
            left = " that meet the requirements before it" if narrowed else ""
            return Problem(
                f"its requirement {clause} is met by none of the {plural(len(allowed), 'slot')}"
                f"{left}.",
                f"change it; `condor_status -long {allowed[0].name}` shows what a slot offers.",
            )
        narrowed += [clause] if len(accepted) < len(allowed) else []
        allowed = accepted
    grouped = bool(value(job, GROUPED))
    room = _room(allowed, requests, grouped)
    if room >= nodes:
        return None

    among = f" among those that meet {' && '.join(narrowed)}" if narrowed else ""
    for name, size in requests.items():
        if size > (most := max(slot.amount(name) for slot in allowed)):
            problem = (
                f"it asks for {_amount(name, size)} per node, and the largest slot{among} has "
                f"{_amount(name, most)}."
            )
            break
    else:
        each = " and ".join(_amount(n, requests[n]) for n in _limiting(allowed, requests, grouped))
        problem = (
            f"it asks for {plural(nodes, 'node')}{f' with {each} each' if each else ''}, and the "
            f"slots{among} have room for {room}{' in one scheduling group' if grouped else ''}."
        )
    return Problem(problem, f"ask for what fits in {some(describe_shapes(allowed), 4)}.")


def would_start(slot: Slot, job: Any) -> bool:
    """Whether the slot's START policy would accept the job at this moment."""
    return bindings().classad.ExprTree("START =!= false").simplify(slot.ad, job).eval() is True


def holds_a_node(slot: Slot, job: Any) -> bool:
    requests = _requests(job, [slot])
    clauses = _clauses(job, requests)
    return slot.room(requests) > 0 and all(_satisfies(slot, job, clause) for clause in clauses)


def _requests(job: Any, slots: Sequence[Slot]) -> dict[str, float]:
    """How much one node asks for of each resource, also of those that the site has defined."""
    custom = {name for slot in slots for name in str(value(slot.ad, "MachineResources")).split()}
    names = {name.lower(): name for name in (*sorted(custom), *_RESOURCES)}.values()
    return {name: _number(job, f"Request{name}") for name in names}


def _room(slots: Sequence[Slot], requests: Mapping[str, float], grouped: bool) -> int:
    """How many nodes the slots hold. With `grouped`, only the largest scheduling group counts."""
    groups: Counter[object] = Counter()
    for slot in slots:
        group = value(slot.ad, "ParallelSchedulingGroup") if grouped else "all"
        groups[group] += slot.room(requests) if group else 0
    return max(groups.values())


def _limiting(slots: Sequence[Slot], requests: Mapping[str, float], grouped: bool) -> list[str]:
    """The resources that limit how many nodes fit.

    A resource counts if its request alone leaves room for fewer nodes than a request for one CPU.
    """
    most = _room(slots, {"Cpus": 1}, grouped)
    return [n for n, size in requests.items() if _room(slots, {"Cpus": 1, n: size}, grouped) < most]


def _amount(resource: str, size: float) -> str:
    if unit := _RESOURCES.get(resource):
        return f"{format_size(size * unit)} of {resource.lower()}"
    noun = {"Cpus": "CPU", "GPUs": "GPU"}.get(resource)
    return plural(int(size), noun) if noun else f"{size:g} {resource}"


def describe_shapes(slots: Sequence[Slot]) -> list[str]:
    """One phrase for each size of slot, the commonest first."""
    shapes = Counter(
        ", ".join(_amount(n, slot.amount(n)) for n in ("Cpus", "Memory", "GPUs") if slot.amount(n))
        + ("; can be divided" if slot.partitionable else "")
        for slot in slots
    )
    return [f"{plural(count, 'slot')} ({shape})" for shape, count in shapes.most_common()]


def _satisfies(slot: Slot, job: Any, clause: str) -> bool:
    if slot.partitionable and "availablegpus" in clause.lower():
        return True  # the ad lists only the GPUs that are free just now
    holds = bindings().classad.ExprTree(f"({clause}) =?= true")
    return holds.simplify(job, slot.ad).eval() is True


def _clauses(job: Any, requests: Mapping[str, float]) -> list[str]:
    """The parts of the job's Requirements that must all hold.

    Left out are the parts that only test a request's size, and those that make a group pause.
    """
    text = str(job.lookup("Requirements")) if "Requirements" in job else "true"
    sizes = {f"target.{name} >= request{name}".lower() for name in requests}
    pause = re.compile(f"{attributes.NOT_BEFORE}|{attributes.DEFERRED_UNTIL}", re.IGNORECASE)
    return [c for c in split_conjunction(text) if c.lower() not in sizes and not pause.search(c)]


def split_conjunction(text: str) -> list[str]:
    """Split `a && (b && c)` into a, b and c."""
    text, depth, cuts, closings = text.strip(), 0, [], []
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == 0 and token[0] in ("||", "?"):
            return [f"({text})"]
        if depth == 0 and token[0] == "&&":
            cuts.append(token.span())
        elif depth == 0:
            closings.append(token.end())
    if cuts:
        edges = [0, *(edge for cut in cuts for edge in cut), len(text)]
        return [c for a, b in zip(edges[::2], edges[1::2]) for c in split_conjunction(text[a:b])]
    if text.startswith("(") and closings == [len(text)]:
        return split_conjunction(text[1:-1])
    return [text]
