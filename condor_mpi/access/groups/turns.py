"""Let the access point's groups gather one at a time, and only when they could get their slots.

To *gather* is to collect slots one by one. Two groups that gather at once can each get half of the
pool, so that neither starts. Each user's companion applies the same rules to the whole queue. It
*defers* those of its own groups that must wait, which keeps them from getting slots. A deferral
runs out by itself, in case the companion is killed.

A group is identified by its *cluster*, which is its job number.
"""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Sequence
from functools import cache
from typing import Callable, NamedTuple

from condor_mpi.access.groups.cluster import IS_MEMBER, Group
from condor_mpi.access.htcondor import fit, schedd, slots
from condor_mpi.access.htcondor.schedd import ClassAd, value
from condor_mpi.model.groups import attributes, timing

_LEASE, _RENEW_BELOW = 180, 120  # seconds that a deferral lasts, and has left when it is renewed
_SIZES = ("Cpus", "Memory", "GPUs")
_ITS_OWN_PAUSE = 0  # stands for the group in the way, while a group pauses between two tries


class Waiting(NamedTuple):
    """A group with idle members, that could use its turn now."""

    cluster: int
    owner: str
    with_slot: int
    is_deferred: bool
    is_fresh: bool  # it has had its turn for less than a gather timeout


def in_the_way(
    group: Waiting, waiting: Sequence[Waiting], lacks_room: Callable[[int], int]
) -> int | None:
    """The cluster that this group must wait for, or None if it is this group's turn.

    `lacks_room(cluster)` returns a running group's cluster if the running groups leave too few
    slots, and else 0. A group that gets no slot at all holds up only its owner's later groups.
    """
    if group.with_slot and not group.is_deferred:
        return None
    owners = set()
    for other in waiting:  # the oldest first
        is_older, is_first = other.cluster < group.cluster, other.owner not in owners
        owners.add(other.owner)
        if other.cluster == group.cluster:
            continue
        if is_older and other.owner == group.owner:
            return other.cluster
        if other.is_deferred:
            if is_older and is_first and not lacks_room(other.cluster):
                return other.cluster
        elif other.with_slot or (other.is_fresh and (is_older or group.is_deferred)):
            return other.cluster
    return lacks_room(group.cluster) or None


def are_needed() -> bool:
    """Whether a new group must wait for its turn, because another one is idle or running."""
    return bool(
        schedd.queued(f"{IS_MEMBER} && ProcId == 0 && JobStatus <= {schedd.RUNNING}", ["JobStatus"])
    )


def deferral(since: str = "") -> dict[str, str]:
    """The attribute that defers a group for a while.

    The time counts from the attribute that `since` names, or by default from now.
    """
    until = f"{since} + {_LEASE}" if since else str(int(time.time()) + _LEASE)
    return {attributes.DEFERRED_UNTIL: until}


def _as_waiting(group: Group, now: float) -> Waiting:
    until = group.highest(attributes.DEFERRED_UNTIL)
    since = max(until, group.highest(attributes.NOT_BEFORE), group.highest("QDate"))
    timeout = group.highest(attributes.GATHER_TIMEOUT) or timing.default_timeout("")
    with_slot = len(group.having(schedd.RUNNING))
    return Waiting(group.cluster, group.owner, with_slot, until > now, now - since < timeout)


def _left_by(running: Sequence[Group], pool: Sequence[slots.Slot]) -> list[slots.Slot]:
    """The pool's slots, less what the running groups have taken.

    Other jobs are ignored, as they come and go. A group's slots stay taken until all of it ends.
    """
    taken: dict[str, list[ClassAd]] = {}
    for ad in (ad for group in running for ad in group.members):
        carved_from = re.sub(r"^(slot\d+)_\d+@", r"\1@", value(ad, "RemoteHost", ""))
        taken.setdefault(carved_from, []).append(ad)
    left = []
    for slot in pool:
        if slot.name not in taken:
            left.append(slot)
        elif slot.partitionable:
            rest = schedd.bindings().classad.ClassAd(repr(slot.ad))
            for size in _SIZES:
                used = sum(value(ad, f"Request{size}", 0) for ad in taken[slot.name])
                rest[size] = int(max(0, slot.amount(size) - used))
            left.append(slot._replace(ad=rest))
    return left


def give_turns(groups: Sequence[Group], ours: Collection[int]) -> None:
    """Defer those of `ours` that must wait for another of `groups`, and let the rest gather."""
    now, running = time.time(), [group for group in groups if group.has_all_slots]
    idle = [g for g in groups if g.having(schedd.IDLE) and not g.having(schedd.HELD)]
    idle = [group for group in idle if group.has_node_0]
    pool = slots.read_slots() if idle and groups[1:] else []
    left = _left_by(running, pool)

    @cache
    def whole_ad(cluster: int) -> ClassAd:
        return schedd.find(f"{cluster}.0")[0]

    @cache
    def lacks_room(cluster: int) -> int:
        return running[0].cluster if running and fit.explain_among(whole_ad(cluster), left) else 0

    # Two kinds of group take no turns. A group whose job has ended needs a slot only for a moment.
    # A group that does not fit the pool is left free to start, as the pool may grow.
    rivals = [
        group
        for group in idle
        if pool and not (group.log.ending or fit.explain_among(whole_ad(group.cluster), pool))
    ]
    waiting = [_as_waiting(g, now) for g in rivals if g.highest(attributes.NOT_BEFORE) <= now]
    obstacles: dict[int, int | None] = {group.cluster: _ITS_OWN_PAUSE for group in rivals}
    for one in waiting:
        if one.cluster in ours:
            obstacles[one.cluster] = in_the_way(one, waiting, lacks_room)
    for group in groups:
        if group.cluster in ours:
            _set_turn(group, obstacles.get(group.cluster), now)


def _set_turn(group: Group, obstacle: int | None, now: float) -> None:
    """Defer the group behind the cluster `obstacle`, or with None end its deferral."""
    until = group.highest(attributes.DEFERRED_UNTIL)
    if obstacle is None:
        if until > now:
            schedd.edit(group.constraint, {attributes.DEFERRED_UNTIL: str(int(now))})
            schedd.reschedule()
    elif until < now + _RENEW_BELOW or obstacle != group.highest(attributes.WAITS_FOR):
        schedd.edit(group.constraint, {**deferral(), attributes.WAITS_FOR: str(obstacle)})
