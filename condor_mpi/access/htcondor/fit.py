"""Judge whether a job could ever fit the pool's slots, and explain why not.

A slot's START expression is its own policy on which jobs it takes. It is ignored in that judgement,
as it may depend on the time of day.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from condor_mpi.access.htcondor.schedd import PARALLEL, bindings, value
from condor_mpi.access.htcondor.slots import (
    GROUPED,
    RESOURCES,
    Slot,
    dedicated_slots,
    number_in,
    schedd_of,
    scheduler_name,
    slots_for,
)
from condor_mpi.model.errors import Problem
from condor_mpi.model.groups import attributes
from condor_mpi.model.values import format_size, plural, some

_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|=\?=|&&|\|\||[?()[\]{}]""")
_SEE_DOCTOR = "`condor-mpi doctor` prints the lines to send to the administrator."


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


def explain_among(job: Any, slots: Sequence[Slot]) -> Problem | None:
    """Like `explain_fit`, given the slots that would serve the job."""
    if not slots:
        return Problem(
            "the pool has no slots.", "ask the administrator whether its hosts are down."
        )
    nodes = int(number_in(job, attributes.SIZE) or number_in(job, "MinHosts") or 1)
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
    names = {name.lower(): name for name in (*sorted(custom), *RESOURCES)}.values()
    return {name: number_in(job, f"Request{name}") for name in names}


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
    if unit := RESOURCES.get(resource):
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
