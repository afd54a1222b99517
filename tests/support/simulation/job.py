"""The batch system: it starts one attempt after another, and keeps what outlasts them."""

import random
from itertools import count

from support.simulation.access_point import EARLIER_RESULT, AccessPoint, File
from support.simulation.world import World


class Job:
    def __init__(self, scenario):
        self.scenario, self.die = scenario, random.Random(f"job {scenario.seed}")
        self.access_point = AccessPoint()
        if scenario.earlier_result:
            self.access_point.files["f0"] = EARLIER_RESULT
        self.attempts = []
        self.completions = 0
        self.has_group_ended = False
        self.returns_to = None  # the attempt whose hosts the group has asked for
        self.waited_in_vain = set()  # for the hosts of these attempts
        self.checkpoint_exits = 0
        self.kept = {}  # by attempt and node: the host, and the files by path
        self.kept_results = {}  # by attempt: the files, the ledger's line, and `is_named`
        self.reached = set()  # the features and endings that the job has been through
        self.serial = count(1)

    def hosts(self, die):
        """For the nodes of a new attempt. A job that asks for hosts may wait in vain."""
        hosts = [f"h{number}" for number in range(self.scenario.nodes + 1)]
        die.shuffle(hosts)
        wanted, self.returns_to = self.returns_to, None
        if wanted and die.random() < 0.8:
            return [node.host for node in self.attempts[wanted - 1].nodes]
        self.waited_in_vain.add(wanted)
        return hosts

    def next_attempt(self):
        self.attempts.append(World(self, len(self.attempts) + 1))
        return self.attempts[-1]

    def run(self):
        while True:
            world = self.next_attempt()
            world.run()
            attempts = len(self.attempts) - len(self.access_point.lines("returned"))
            if attempts == self.scenario.attempts or not self._starts_again(world):
                return world.exit_code
            self._damage()

    def _starts_again(self, world):
        if self.scenario.is_group:
            return not self.has_group_ended
        if self.returns_to or "crash" in world.faults or world.nodes[0].signalled_at is not None:
            return True
        if world.exit_code != 0 and self.access_point.attributes.get("CondorMpiRequeue"):
            self.reached.add("requeue")
        elif self.die.random() < 0.15:  # the connection broke just after node 0's exit
            return True
        elif self.die.random() < 0.15:  # as with `max_retries`
            self.reached.add("rerun")
        else:
            return False
        world.completed = True
        self.completions += 1
        return True

    def _damage(self):
        stored, die = self.access_point, self.die
        for number in sorted(stored.checkpoint_lists):
            if die.random() < self.scenario.damage:
                entries = stored.checkpoint_lists[number]
                how = die.choice(["no list", "short list", "no file", "other file"])
                if how == "no list" or not entries:
                    del stored.checkpoint_lists[number]
                elif how == "short list":
                    stored.checkpoint_lists[number] = entries[1:]
                elif how == "no file":
                    stored.files.pop(die.choice(entries).name, None)
                else:
                    stored.files[die.choice(entries).name] = File("damaged", 0)
        for _, files in self.kept.values():
            if files and die.random() < self.scenario.damage / 3:
                files[die.choice(sorted(files))] = File("damaged", 0)
