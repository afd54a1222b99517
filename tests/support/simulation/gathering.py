"""Groups that compete for a pool's slots, with the real gathering on a fake clock.

One seed is one pool: its size, its groups, how late each start and each line is, which replies get
lost, and which members are evicted, killed or held.
"""

import random
from itertools import count

from condor_mpi.model.groups import timing
from condor_mpi.model.groups.gather_log import Arrival, GatherLog
from condor_mpi.protocol.gathering import gather
from condor_mpi.protocol.tasks import Tasks, never
from support.simulation.agenda import Agenda

TIMEOUT, CYCLE, RUN_TIME = 30, 6, 100
_SLACK = 8  # for the latencies and the pauses between two looks
_LONGEST_INPUT = 4


class Member:
    """One start of one proc. Its tasks end with it."""

    def __init__(self, group, node):
        self.group, self.node, self._pool = group, node, group.pool
        self.log, self._read = GatherLog(group.size), 0
        self.tasks, self.started = Tasks(self), group.pool.time
        self.id, self.is_gathering = str(next(group.pool.serial)), True
        self.tasks.start(self._life())
        self.wake_at(self.started)

    def now(self):
        return self._pool.time

    def wake_at(self, when):
        self._pool.at(when, self)

    def chance(self):
        return self._pool.die.random()

    def update(self):
        lines = self.group.lines[self._read :]
        self._read += len(lines)
        self.log.take(lines)

    def append(self, event, **fields):
        self.group.lines.append({**fields, "event": event, "time": self.now()})
        self.update()

    def find_hold(self):
        return "a member is held" * bool(self.group.held and self.group.can_ask_queue)

    def _run(self, work):
        """After a reply that was lost, the work is done again."""
        while True:
            yield from self.tasks.until(never, 0.3 * self.chance())
            result = work()
            if self.chance() > 0.05:
                return result

    def _life(self):
        group = self.group
        yield from self.tasks.until(never, _LONGEST_INPUT * self.chance())
        holds, is_default = group.holds[self.node], group.is_default
        me = Arrival(self.id, self.node, "", self.started, holds, TIMEOUT, is_default, group.tries)
        is_complete = yield from gather(me, self, self._run, self.tasks)
        longest = timing.grown(TIMEOUT, 99) if is_default else TIMEOUT
        assert self.now() - self.started < longest + 2 * _LONGEST_INPUT + _SLACK, "it waited on"
        self.is_gathering = False
        if is_complete:
            yield from self._take_part(self.log.try_of(self.id))
        self.leave()

    def _take_part(self, mine):
        """In place of the attempt."""
        group, ids = self.group, sorted(one.id for one in mine.members.values())
        assert sorted(mine.members) == list(range(group.size)) and self.id in ids
        assert group.teams.setdefault(mine.number, ids) == ids, "members disagree on a try"
        if not self.node:
            self.append("began", number=mine.number, attempt=len(group.teams))
        for _ in range(RUN_TIME // 10):
            yield from self.tasks.until(never, 10)
            self.update()
            if mine.is_closed or self.log.ending:
                return
            if not {member.id for member in group.running.values()}.issuperset(ids):
                if not self.node:
                    self.append("closed", number=mine.number, hold=self.find_hold())
                return
        if not self.node:
            group.successes += 1
            self.append("ended", exit_code=0, streams=[], message="")

    def leave(self):
        group = self.group
        self.update()
        mine = self.log.try_of(self.id)
        if self.log.ending:
            group.queued.remove(self.node)
        elif mine and mine.hold:
            self._pool.reached.add("hold" if "--gather-tries" in mine.hold else "spreading hold")
            group.hold(self.node)
        else:
            if mine and not mine.is_closed:
                self.append("left", id=self.id)
            self._pool.reached.add("try" if mine else "early")
            group.not_before[self.node] = self.log.not_before
        del group.running[self.node]


class Group:
    def __init__(self, pool, size):
        self.pool, self.size, self.lines = pool, size, []
        self.tries, self.is_default = pool.die.choice([2, 10]), pool.die.random() < 0.5
        self.can_ask_queue = pool.die.random() < 0.7
        self.queued, self.running, self.held = set(range(size)), {}, set()
        self.not_before, self.holds = [0] * size, [0] * size
        self.teams, self.successes = {}, 0

    def hold(self, node):
        self.held.add(node)
        self.holds[node] += 1

    @property
    def idle(self):
        nodes = sorted(self.queued - self.held - self.running.keys())
        return [node for node in nodes if self.not_before[node] <= self.pool.time]


class Pool(Agenda):
    def __init__(self, seed):
        super().__init__()
        self.die, self.serial, self.reached = random.Random(seed), count(), set()
        self.slots = self.die.randint(3, 10)
        sizes = (self.die.randint(2, self.slots) for _ in range(self.die.randint(1, 3)))
        self.groups = [Group(self, size) for size in sizes]
        self._busy_until = [
            self.die.choice([0, 200]) * self.die.random() for _ in range(self.slots)
        ]
        for _ in range(self.die.randint(0, 4)):
            self.after(300 * self.die.random(), self._strike)

    def _strike(self):
        group, fault = self.die.choice(self.groups), self.die.choice(["evict", "kill", "hold"])
        if fault == "hold" and group.idle:
            group.hold(self.die.choice(group.idle))
        elif members := list(group.running.values()):
            member = self.die.choice(members)
            self.reached.add(fault if member.is_gathering else "fault in an attempt")
            member.leave() if fault == "evict" else group.running.pop(member.node)

    def _negotiate(self):
        """With no regard for groups. An owner whose whole group is held releases it."""
        free = sum(until <= self.time for until in self._busy_until)
        free -= sum(len(group.running) for group in self.groups)
        idle = [(group, node) for group in self.groups for node in group.idle]
        for group, node in self.die.sample(idle, min(free, len(idle))):
            group.running[node] = Member(group, node)
        for group in self.groups:
            if group.held and group.held == group.queued:
                self.reached.add("release")
                group.held.clear()
        self.after(CYCLE, self._negotiate)

    def run(self):
        self._negotiate()
        while any(group.queued for group in self.groups):
            member, action, arguments = self.pop()
            assert self.time < 50_000, "the groups block each other, or a hold does not spread"
            if action:
                action(*arguments)
            elif member.group.running.get(member.node) is member:
                member.tasks.advance()
        assert [group.successes for group in self.groups] == [1] * len(self.groups)
