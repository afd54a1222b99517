"""The *gather log*, the one file through which a group's members agree.

HTCondor gives each member its slot separately. A *try* begins when a member gets a slot. It is
*complete* once all members have one. Members append these events, and all read them alike:

arrived   the fields of `Arrival`
left      id                             the member has exited, or the queue shows it not running
gave-up   number, not_before, hold       the try ran out of time; ignored if it is complete
began     number, attempt                node 0 has entered this try in the ledger
returning attempt, nodes, seconds        the group waits for these nodes' hosts of that attempt;
                                         a repeat does not make the wait longer
stay                                     the owner has ended that wait
closed    number, hold                   the try's attempt is over, and the job is not
ended     exit_code, streams, message    the job is over

Each line has a `time`, by the access point's clock. `hold` is empty, or why the group is held.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from condor_mpi.model import ads
from condor_mpi.model.files.lines import Line
from condor_mpi.model.groups import timing
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import plural

_LATE = 5  # any live member has given up within so many seconds after the deadline
_MOST_CLOSED = 30  # hosts in one attribute, which must fit into a line of chirp


class Arrival(NamedTuple):
    """One start of one member."""

    id: str
    node: int
    slot: str
    started: float  # when it got the slot, which is before its input was sent
    holds: int  # how often it has been held
    timeout: float
    may_grow: bool  # the timeout is the default one, which grows after failed tries
    most_tries: int
    command: str = ""  # a checksum of its arguments
    private_network: str = ""
    time: float = 0

    @property
    def host(self) -> str:
        """As HTCondor's `splitSlotName` gives it, which keeps the NAME in `slot1@NAME@host`."""
        return self.slot.split("@", 1)[-1]


class Ending(NamedTuple):
    """How the job ended. Node 0 repeats this if HTCondor runs it again.

    `streams` has the attempt, name and size of each stream in the run record, such as stdout.
    """

    exit_code: int
    streams: list[tuple[int, str, int]]
    message: str


class Returning(NamedTuple):
    """The group waits for hosts of a finished attempt, but not beyond the time `until`."""

    attempt: int
    hosts: dict[int, str]  # of all that attempt's nodes
    needed: set[str]
    seconds: float  # how long the wait is, and is again after a hold
    until: float

    def rule_for(self, node: int) -> tuple[list[str], bool]:
        """Some hosts, and whether those are closed to this member, or all the others are.

        A member whose own host is not needed must leave the needed ones to the other members.
        """
        if self.hosts[node] in self.needed or len(self.needed) > _MOST_CLOSED:
            return [self.hosts[node]], False
        return sorted(self.needed), True

    def closed_slots(self, node: int) -> str:
        """That rule as a ClassAd expression, which is true for a slot that is closed."""
        hosts, are_closed = self.rule_for(node)
        among = f"stringListIMember(splitSlotName(TARGET.Name)[1], {ads.quote(','.join(hosts))})"
        return f"TARGET.Name =!= undefined && {among} == {str(are_closed).lower()}"


class Try:
    """One try to get slots for all members at the same time."""

    def __init__(self, number: int, first: Arrival, failures: int) -> None:
        self.number, self._opened = number, first.time
        self.timeout = timing.grown(first.timeout, failures) if first.may_grow else first.timeout
        self._for_input = 0.0
        self.members: dict[int, Arrival] = {}
        self.most = 0  # the most members that it had at one time
        self.departed: set[int] = set()  # the nodes that have left since it was complete
        self.is_complete = self.is_closed = False
        self.attempt = 0
        self.hold = ""
        self.was_held = False  # even if it was released before any member had noticed
        self.was_given_back = False  # for the hosts of an earlier attempt
        self.counts = True  # toward --gather-tries, which a try for those hosts does not

    @property
    def deadline(self) -> float:
        """When the try runs out of time.

        The longest time that a member took to fetch its input is added. Others may have their slots
        already, and still be fetching theirs.
        """
        return self._opened + self.timeout + self._for_input

    @property
    def is_open(self) -> bool:
        return not (self.is_complete or self.is_closed)

    def admit(self, arrival: Arrival) -> None:
        self.members[arrival.node] = arrival
        self.most = max(self.most, len(self.members))
        self._for_input = max(self._for_input, arrival.time - arrival.started)


class GatherLog:
    """The state of a group of `size` members, as the lines given to `take` describe it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.tries: list[Try] = []
        self.ending: Ending | None = None
        self.returning: Returning | None = None
        self.not_before = 0.0
        self.failures = 0  # tries in a row that ran out of time
        self._unbegun = 0  # tries in a row that were complete, and yet began no attempt
        self._wasted = 0.0
        self._holds: dict[int, int] = {}
        self._arrivals: dict[str, tuple[Arrival, Try | None]] = {}

    def try_of(self, id_: str) -> Try | None:
        """The try that an arrival joined. None if it came too early or too late, or is unknown."""
        return self._arrivals[id_][1] if id_ in self._arrivals else None

    @property
    def open_try(self) -> Try | None:
        return self.tries[-1] if self.tries and self.tries[-1].is_open else None

    def slot_seconds(self, now: float) -> float:
        """For how long members have had slots while the group was not complete."""
        waiting = self.open_try
        if not waiting:
            return self._wasted
        until = min(now, waiting.deadline)
        return self._wasted + sum(max(0, until - one.time) for one in waiting.members.values())

    def take(self, lines: Iterable[Line]) -> None:
        for line in lines:
            with suppress(LookupError, TypeError, ValueError, OverflowError):  # a line was edited
                self._take(line, float(line["time"]))

    def _take(self, line: Line, time: float) -> None:
        event = line["event"]
        if self.ending:
            return
        if event == "arrived":
            kinds = str, int, str, float, int, float, bool, int, str, str, float
            self._arrived(Arrival(*(kind(line[f]) for kind, f in zip(kinds, Arrival._fields))))
        elif event == "left":
            self._left(*self._arrivals[line["id"]], time)
        elif event == "ended":
            streams = [(int(n), str(name), int(size)) for n, name, size in line["streams"]]
            self.ending = Ending(int(line["exit_code"]), streams, str(line["message"]))
            if self.open_try:
                self._close(self.open_try, time)
        elif event == "returning":
            its = {each.attempt: each for each in self.tries if each.is_complete}[line["attempt"]]
            hosts = {node: one.host for node, one in its.members.items()}
            needed, seconds = {hosts[node] for node in line["nodes"]}, float(line["seconds"])
            if not (self.returning and self.returning.attempt == its.attempt):
                self.returning = Returning(its.attempt, hosts, needed, seconds, time + seconds)
            self.tries[-1].was_given_back = True
        elif event == "stay":
            self.returning = self.returning and self.returning._replace(seconds=0, until=0)
        elif not (meant := self.tries[line["number"] - 1]).is_closed:
            if event == "gave-up" and meant.is_open:
                self.not_before, meant.hold = float(line["not_before"]), str(line["hold"])
                self._fail(meant, time)
            elif event == "began":
                meant.attempt, self.failures, self._unbegun = int(line["attempt"]), 0, 0
                self._began_on({one.host for one in meant.members.values()}, time)
            elif event == "closed" and meant.is_complete:
                meant.hold, meant.is_closed = str(line["hold"]), True
                meant.was_held |= bool(meant.hold)

    def _began_on(self, hosts: set[str], time: float) -> None:
        """A wait for hosts is over if it has succeeded, and is never renewed if it has failed."""
        if (wait := self.returning) and wait.needed <= hosts:
            self.returning = None
        elif wait and wait.until <= time:
            self.returning = wait._replace(seconds=0, until=0)

    def _arrived(self, arrival: Arrival) -> None:
        node = arrival.node
        if arrival.id in self._arrivals or not 0 <= node < self.size:
            return
        if arrival.holds > self._holds.get(node, 0):  # so the member was held and then released
            self._holds[node] = arrival.holds
            self.failures, self._unbegun, self.not_before = 0, 0, 0
            for latest in [each for each in self.tries if node in each.members][-1:]:
                latest.was_held |= not latest.was_given_back
            if (wait := self.returning) and wait.seconds:
                self.returning = wait._replace(until=arrival.time + wait.seconds)
        for earlier in self.tries:
            if before := earlier.members.get(node):  # HTCondor runs a member only once at a time
                self._left(before, earlier, arrival.time, is_back=True)
        if (current := self.open_try) and arrival.time > current.deadline + _LATE:
            self._fail(current, current.deadline)
        current = self.open_try
        if not current and arrival.time >= self.not_before:
            current = self._open(arrival)
        self._arrivals[arrival.id] = arrival, current
        if not (current and current.is_open):
            self._wasted += max(0, arrival.time - arrival.started)
            return
        current.admit(arrival)
        if len(current.members) == self.size:
            self._wasted += sum(max(0, arrival.time - a.time) for a in current.members.values())
            current.is_complete = True
            self._unbegun += 1

    def _open(self, first: Arrival) -> Try:
        self.tries.append(new := Try(len(self.tries) + 1, first, self.failures))
        new.counts = not (self.returning and self.returning.until > first.time)
        if self._unbegun >= first.most_tries:
            times = plural(self._unbegun, "time")
            new.is_closed = True
            new.hold = f"the group had all its slots {times}, but node 0 never got going"
        return new

    def _left(self, arrival: Arrival, its: Try | None, time: float, is_back: bool = False) -> None:
        if not its or its.members.get(arrival.node) != arrival:
            return
        if its.is_complete:
            its.departed.add(arrival.node)
        elif its.is_open:
            del its.members[arrival.node]
            self._wasted += max(0, min(time, its.deadline) - arrival.started)
            its.is_closed = not (its.members or is_back)

    def _fail(self, failed: Try, time: float) -> None:
        self.failures += failed.counts
        self._close(failed, time)

    def _close(self, open_try: Try, time: float) -> None:
        self._wasted += sum(max(0, time - one.started) for one in open_try.members.values())
        open_try.is_closed = True
