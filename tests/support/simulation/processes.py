"""What a node has started, over all launches."""

import signal

from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.tasks import never
from support.simulation.agenda import require
from support.simulation.driver import Driver
from support.simulation.rank import Rank
from support.simulation.rules import endings


class Processes:
    def __init__(self, world, node):
        self._world, self._node = world, node
        self.ranks, self.daemons = [], set()  # of the launches that are not yet cleaned up
        self.paused, self.last_print = False, 0.0
        self.stray = None  # the signal that ends what a rank has left behind

    def start(self, order):
        world, job, script = self._world, self._world.job, self._world.options.script
        is_driver = order.ranks == [messages.DRIVER]
        main = is_driver or not script
        if main and not any(rank.launch == order.launch for rank in world.ranks):
            endings.program_starts(world)
            job.checkpoint_exits += 1
        if order.family:
            self.daemons.add(order.launch)
        if world.die.random() < 0.03:
            self.stray = world.die.choice([signal.SIGTERM, signal.SIGKILL])
        if main:
            world.checkpoint_rules.starts_on(self._node)
        if order.ranks:
            self._node.send(messages.Launched(order.launch))
        saves = main and bool(world.options.checkpoint) and not world.scenario.barren
        again = main and job.checkpoint_exits <= world.scenario.checkpoint_exits
        for number in order.ranks:
            rank = (Driver if is_driver else Rank)(world, self._node, order.launch, number, main)
            self.ranks.append(rank)
            world.ranks.append(rank)
            rank.start(saves and number == order.ranks[0], again)

    def _of(self, launch):
        return [rank for rank in self.ranks if launch in (rank.launch, requests.EVERY_LAUNCH)]

    def running(self, launch):
        return [rank for rank in self._of(launch) if rank.running]

    def pause(self, on):
        self.paused = on
        for rank in self.ranks if not on else ():
            rank.go_on()
        return []

    # What the worker asks for.

    def stop(self, launch, number, patience):
        for rank in self.running(launch):
            if rank.signalled_at is None:
                rank.told_to_stop()
        yield from ()

    def busy(self, launch):
        for rank in self.ranks:
            if rank.running and launch in (rank.launch, requests.EVERY_LAUNCH):
                return True
        return False

    def kill(self, launch, patience):
        for rank in self.running(launch):
            endings.rank_killed(self._world, rank)
            rank.killed = True
            self._node.after(0.01, rank.end, -signal.SIGKILL)
        yield from ()

    def halted(self, launch, patience):
        ranks = self._of(launch)
        if self._world.options.checkpoint:
            yield from self._node.tasks.until(never, min(patience, self._world.delay()))
        torn = next((f"rank {rank.number} died" for rank in ranks if rank.torn), "")
        killed = [rank.number for rank in ranks if rank.killed]
        return requests.Halted(killed, torn, any(rank.answer for rank in ranks))

    def output_open(self, launch):
        return False

    def end_launcher(self, launch):
        world = self._world
        self.daemons -= {launch} if launch else self.daemons
        needed = any(node.processes.busy(launch) for node in world.nodes if not node.gone)
        require(world.faults or not needed, "a daemon went while ranks needed it")

    def close_output(self, launch):
        require(not self.busy(launch), "a rank outlived its launch")
        ended = set(self._of(launch))
        self.ranks = [rank for rank in self.ranks if rank not in ended]
        yield from ()

    def any_left(self):
        return bool(self.stray)

    def signal_strays(self, kill):
        if kill or self.stray == signal.SIGTERM:
            self._node.after(0.01, setattr, self, "stray", None)
        self._world.reach("stray")
        yield from ()
        return ["a stray"]
