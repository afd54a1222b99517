"""One attempt: its nodes, its clock, and what has happened in it."""

import random

from support.simulation.agenda import FOREVER, QUIET, Agenda, Broken, require
from support.simulation.directory import Directory
from support.simulation.faults import Faults
from support.simulation.head_port import HeadPort
from support.simulation.node import Node
from support.simulation.owner import Owner
from support.simulation.rules import endings
from support.simulation.rules.checkpoints import CheckpointRules
from support.simulation.rules.limits import LimitRules
from support.simulation.rules.restarts import RestartRules

_FOR_FILES = 1800  # how long the head waits for a node's disk where no option applies


class World(Agenda):
    def __init__(self, job, number):
        super().__init__()
        self.job, self.number, self.scenario = job, number, job.scenario
        self.options, self.reach = job.scenario.options, job.reached.add
        self.die = random.Random(f"attempt {number} of {self.scenario.seed}")
        self.faults = []  # those that have struck
        self.out_until = self.flickers_until = self.frozen_until = 0.0  # the access point's
        self.said, self.events, self.ranks = [], [], []
        self.decided_at = None
        self.completed = False  # the batch system has counted its end
        self.alive = 0
        self._latest_end = self.scenario.latest_end

        shared, hosts = Directory(job.access_point.files), job.hosts(self.die)
        self.nodes = [
            Node(self, n, hosts[n], shared if n in self.scenario.in_place else Directory({}))
            for n in range(self.scenario.nodes)
        ]
        self.checkpoint_rules, self.limit_rules = CheckpointRules(self), LimitRules(self)
        self.restart_rules = RestartRules(self)
        self.head, self.owner = HeadPort(self), Owner(self)
        self._planned = [(Faults(self).strike, e) for e in self._plan(self.scenario.faults)]
        self._planned += [(self.owner.command, e) for e in self._plan(self.scenario.commands)]
        self._boot()

    def _plan(self, by_attempt):
        return by_attempt[self.number - 1] if self.number <= len(by_attempt) else ()

    def _boot(self):
        absent = any(event.kind == "absent" for _, event in self._planned)
        for node in self.nodes:
            if node.number and absent and self.die.random() < 0.5:
                self.faults.append("absent")
            else:
                node.after(node.number and self.delay(), node.boot)
        hangs = {e.phase for _, e in self._planned if (e.kind, e.seconds) == ("hang", FOREVER)}
        # Reading the inputs, a copy and a restore have the long deadline of all work on files.
        early = hangs & {"meeting", "preparing"}
        if early or (hangs and (self.options.script or self.job.access_point.sets)):
            self._latest_end += _FOR_FILES

    @property
    def exit_code(self):
        return self.nodes[0].exit_code

    @property
    def outcome(self):
        return self.head.protocol.attempt.outcome

    def delay(self):
        roll = self.die.random
        return (0.001, 0.01, 0.1)[int(3 * roll())] * roll()

    def recorded(self, event):
        return [fields for name, fields in self.events if name == event]

    def entered(self, phase):
        if phase == "running":
            self.limit_rules.run(True)
            self.checkpoint_rules.program_starts()
            self.restart_rules.program_starts()
        for action, event in self._planned:
            if event.phase == phase:
                self.after(event.delay, action, event)

    def run(self):
        try:
            self._play()
            endings.check(self)
            for rules in (self.checkpoint_rules, self.limit_rules, self.restart_rules):
                rules.attempt_ended()
        except Broken as broken:
            raise AssertionError(str(broken)) from broken
        self.job.reached.update(self.faults)
        if in_place := self.scenario.in_place:
            self.reach("in place" if len(in_place) == len(self.nodes) else "partly in place")

    def _play(self):
        attempt, first = self.head.protocol.attempt, self.nodes[0]
        while self.alive or not first.booted:
            node, action, arguments = self.pop()
            if node and node.gone:
                continue
            require(self.time < self._latest_end, "a wait has no deadline")
            if action and action(*arguments) is QUIET:
                continue
            for each in [node] if node else self.nodes:
                if not each.gone:
                    each.tasks.advance()
            if self.decided_at is None and (attempt.outcome or first.gone):
                self.decided_at = self.time
