"""One node: its worker's port, and its link to the head."""

from functools import partial

from condor_mpi.model.outcome import NodeUsage, Usage
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.tasks import Tasks, never
from condor_mpi.protocol.worker.worker import Worker
from support.simulation.agenda import require
from support.simulation.files import BAD_DISK, Files
from support.simulation.processes import Processes
from support.simulation.rules import endings
from support.simulation.transfers import Transfers

_EXPECTED_ERRORS = (BAD_DISK, "it was cancelled")


class Link:
    """In order, as over TCP, and not while the cable is out."""

    def __init__(self, world, node):
        self._world, self._node = world, node
        self.plugged_at, self._cut, self._last_arrival = 0.0, False, {"up": 0, "down": 0}

    def carry(self, way, action, *arguments):
        world = self._world
        arrival = max(self._last_arrival[way], self.plugged_at, world.time + world.delay())
        self._last_arrival[way] = arrival + 1e-6
        world.at(arrival, self._node if way == "down" else world.nodes[0], action, arguments)

    def up(self, message):
        if not self._cut:
            self.carry("up", self._world.head.protocol.received, self._node.number, message)

    def down(self, message):
        if not self._cut:
            self.carry("down", self._node.receive, message)

    def hang_up(self):
        if not self._cut and self._node.booted:
            self._cut = True
            self.carry("up", self._world.head.protocol.disconnected, self._node.number)
            self.carry("down", self._node.worker.disconnected)


class Node:
    def __init__(self, world, number, host, directory):
        self._world, self.number, self.host, self.directory = world, number, host, directory
        self.in_place = number in world.scenario.in_place
        # The node is its tasks' clock, which is read too often for a method.
        self.now, self.wake_at = partial(getattr, world, "time"), partial(world.at, node=self)
        self.tasks, self.link = Tasks(self), Link(world, self)
        self.processes, self.files = Processes(world, self), Files(world, self)
        self.transfers = Transfers(world, self)
        self.transfer = self.transfers.run
        self.booted = self.gone = self.alone = self.released = False
        self.signalled_at = self.exit_code = None
        self.asked = []  # every request that has reached it
        self._usage = NodeUsage(Usage(), [], 0)

    def after(self, seconds, action, *arguments):
        self._world.at(self._world.time + seconds, self, action, arguments)

    def boot(self):
        world = self._world
        if world.nodes[0].gone:
            return
        self.booted, self.worker = True, Worker(self.number, world.options, self, self.tasks)
        world.alive += 1
        details = (world.scenario.cpus, 0, self.in_place, [], "", "", "")
        hello = messages.Hello(self.number, self.host, "", *details)
        self.link.carry("up", world.head.protocol.joined, hello)

    def receive(self, message):
        if isinstance(message, messages.Ask):
            self.asked.append(message.request)
        elif isinstance(message, messages.Release):
            self.released = True
            self.transfers.require_none("a transfer went on after the attempt's end")
        self.worker.received(message)

    def end(self, exit_code):
        if self.gone:
            return
        self.gone, self.exit_code = True, exit_code
        self._world.alive -= 1
        if exit_code is not None:
            endings.node_left(self._world, self)
        for node in [self] if self.number else self._world.nodes[1:]:
            node.link.hang_up()

    # The worker's port.

    def send(self, message):
        if isinstance(message, messages.Answer) and message.error:
            text = message.error.text
            require(text in _EXPECTED_ERRORS, f"a request failed for no reason: {text}")
        if not self.gone:
            self.link.up(message)

    def follow(self, order):
        if isinstance(order, messages.Turn):
            self.transfers.has_turn = True
        elif isinstance(order, messages.Relayed):
            self.transfers.relayed.append(order)
        elif isinstance(order, messages.Start):
            self.transfers.require_no_restore()
            self._usage = NodeUsage(Usage(), [(rank, Usage()) for rank in order.ranks], 0)
            self.processes.start(order)

    def perform(self, request):
        if isinstance(request, requests.Measure):
            return self._usage
        if isinstance(request, requests.Signal):
            return len(self.processes.running(requests.EVERY_LAUNCH))
        if isinstance(request, (requests.TakeStacks, requests.ExamineCrash)):
            return [] if isinstance(request, requests.TakeStacks) else ""
        if isinstance(request, requests.Pause):
            return self.processes.pause(request.on)
        return (yield from self.files.perform(request))

    def usage(self):
        return self._usage

    def go_alone(self):
        self.alone = True

    def rescue(self):
        yield from self.tasks.until(never, max(self.transfers.blocked_for(), 0.1))
        self._world.reach("rescue")
        return "rescued"

    def report(self, text):
        yield from self.tasks.until(never, max(self._world.frozen_until - self.now(), 0.1))

    def leave(self, exit_code, seal_streams):
        require(self.released or self.alone, "a node left early")
        require(self.released or self._world.faults, "a node went alone for no reason")
        self.end(exit_code)
