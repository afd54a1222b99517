"""CPU time and memory of each rank and of the node.

The kernel gives a process's CPU time to whoever reaps it. That is either us, or its parent, whose
own count then includes it. So no process is missed. Living processes are sampled now and then. A
*tag* is a number that all processes of one rank inherit, and that tells us whose they are.
"""

from __future__ import annotations

import os
import resource
import time
from collections import defaultdict
from functools import reduce

from condor_mpi.model.outcome import NodeUsage, Usage
from condor_mpi.process import children, procfs
from condor_mpi.protocol.tasks import Clock

# Sampling many processes takes longer, and so is done less often. But it is done often enough that
# a node that is killed outright loses at most 2% of its count.
_SHARE_OF_A_CPU = 1 / 4000
_LONGEST_INTERVAL = 120


class Accounting:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ranks: dict[int, int] = {}  # by tag
        self._began: dict[int, float] = {}
        self._ended: dict[int, float] = {}
        self._used: defaultdict[int | None, Usage] = defaultdict(Usage)
        self._next_look = 0.0

    def tag_for(self, rank: int) -> int:
        tag = len(self._ranks) + 1
        self._ranks[tag], self._began[tag] = rank, self._clock.now()
        return tag

    def rank_ended(self, tag: int) -> None:
        self._ended[tag] = self._clock.now()

    def count(self, reaped: children.Reaped) -> None:
        self._used[reaped.tag] = self._used[reaped.tag].then(reaped.usage)

    def read_if_due(self) -> NodeUsage | None:
        return self.read() if self._ranks and self._clock.now() >= self._next_look else None

    def _living(self) -> dict[int | None, Usage]:
        living: defaultdict[int | None, Usage] = defaultdict(Usage)
        if children.has_children():
            began = time.thread_time()
            for pid in procfs.descendants(os.getpid()):
                tag = children.tag_of(pid)
                living[tag] = living[tag].beside(procfs.usage(pid))
            now, cost = self._clock.now(), time.thread_time() - began
            age = now - self._began.get(1, now)
            self._next_look = now + min(cost / _SHARE_OF_A_CPU, age / 50, _LONGEST_INTERVAL)
        for tag, usage in living.items():  # the kernel's peak is only that of the largest process
            self._used[tag] = self._used[tag].then(Usage(peak_memory_bytes=usage.peak_memory_bytes))
        return living

    def read(self) -> NodeUsage:
        living, now = self._living(), self._clock.now()
        ranks: defaultdict[int, Usage] = defaultdict(Usage)
        for tag, rank in self._ranks.items():
            wall = self._ended.get(tag, now) - self._began[tag]
            used = self._used[tag].then(living.get(tag, Usage()))._replace(wall_seconds=wall)
            ranks[rank] = ranks[rank].then(used)
        own = resource.getrusage(resource.RUSAGE_SELF)
        cpu = reduce(Usage.then, (*self._used.values(), *living.values()), Usage(*own[:2]))
        total = reduce(Usage.beside, ranks.values(), Usage())
        total = total._replace(user_seconds=cpu.user_seconds, system_seconds=cpu.system_seconds)
        return NodeUsage(total, sorted(ranks.items()), own.ru_utime + own.ru_stime)
