"""What a group's member does from its start until all members have slots, or they give up.

The members append lines to one shared log. A *try* is one effort to get all slots at once. No
member leads, since any one may be the last to get a slot. The order of the lines settles races.
"""

from __future__ import annotations

from functools import partial

from condor_mpi.model.groups import timing
from condor_mpi.model.groups.gather_log import Arrival, GatherLog, Try
from condor_mpi.model.hints import Callable, Protocol, TypeVar
from condor_mpi.model.values import plural
from condor_mpi.protocol.tasks import Task, Tasks, never

T = TypeVar("T")
_SOONEST, _LATEST, _SHARE_OF_THE_WAIT = 0.05, 1.0, 0.1
_MOST_POLLS = 100  # per second, for all members together
_LOOK_AT_QUEUE_AFTER, _LOOK_AT_QUEUE_EVERY = 3, 60


class Member(Protocol):
    """One member's access to the log and the queue. The calls block, except `now` and `chance`."""

    log: GatherLog

    def now(self) -> float:
        """The time by the access point's clock."""

    def chance(self) -> float:
        """A random number from 0 to 1."""

    def update(self) -> None:
        """Read the lines that have been appended since the last call into `log`."""

    def append(self, event: str, **fields: object) -> None:
        """Append a line with the current time to the log, and then call `update`."""

    def find_hold(self) -> str:
        """Which member is held, and why. Empty if none is, or if the queue cannot be asked."""


class Runner(Protocol):
    def __call__(self, work: Callable[[], T]) -> Task[T]:
        """Do blocking work, and repeat it after trouble."""


def gather(me: Arrival, member: Member, run: Runner, tasks: Tasks) -> Task[bool]:
    """Wait for the other members, and return whether the group is complete.

    If it is not, the log says what this member must do next.
    """
    log, began, look_at = member.log, member.now(), member.now() + _LOOK_AT_QUEUE_AFTER
    yield from run(partial(member.append, "arrived", **me._asdict()))
    mine = log.try_of(me.id)
    while mine and mine.is_open:
        hold = ""
        if member.now() >= look_at and me.node == min(mine.members, default=None):
            hold = yield from run(member.find_hold)
            look_at = member.now() + _LOOK_AT_QUEUE_EVERY
        if hold or member.now() >= mine.deadline:
            yield from run(partial(_give_up, me, mine, member, hold))
        else:
            pause = min(max(_SOONEST, (member.now() - began) * _SHARE_OF_THE_WAIT), _LATEST)
            yield from tasks.until(never, max(pause, log.size / _MOST_POLLS))
            yield from run(member.update)
    return bool(mine and mine.is_complete and not (mine.is_closed or log.ending))


def _give_up(me: Arrival, mine: Try, member: Member, hold: str) -> None:
    """Close the try in the log, with the time of the next try or a reason to hold the group."""
    log = member.log
    if not hold and mine.counts and log.failures + 1 >= me.most_tries:
        hold = (
            f"the group has failed {plural(log.failures + 1, 'time')} to get {log.size} slots at "
            f"once (--gather-tries); its last try had {mine.most}"
        )
    pause = timing.back_off(me.timeout, log.failures, member.chance())
    not_before = 0 if hold else int(member.now() + pause)
    member.append("gave-up", number=mine.number, not_before=not_before, hold=hold)
