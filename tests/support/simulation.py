"""The real head and workers on a fake clock, with everything else played by a seeded die.

One seed is one job: its size, how its ranks behave, how late each message is, and which faults
strike when. `simulate` raises AssertionError if the job breaks one of the design's rules.
"""

import heapq
import random
import signal
from itertools import count

from condor_mpi.model.files.ledger import Ledger
from condor_mpi.model.files.manifest import FILE, Entry, OutputRules
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.model.installation import MPICH, Installation
from condor_mpi.model.options import RunOptions
from condor_mpi.model.outcome import NodeUsage, RankEnd, Usage
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.head.attempt import Facts
from condor_mpi.protocol.head.head import Head
from condor_mpi.protocol.tasks import Pending, Tasks
from condor_mpi.protocol.worker.worker import Worker

FOREVER = float("inf")
KILLING_TIMEOUT = 30
OPTIONS = RunOptions(rendezvous_timeout=20, node_timeout=30, transfer_timeout=60, max_uploads=2)
FAULTS = ("remove", "evict", "kill", "cable", "reset", "daemon", "home", "absent")
LATEST_END = 900


class World:
    def __init__(self, seed):
        self.die = random.Random(seed)
        self.time = 0.0
        self._agenda, self._order = [], count()
        self.nodes = [Node(self, number) for number in range(self.die.randint(1, 4))]
        self.faults = self.die.choices(FAULTS, k=self.die.choice([0, 1, 1, 2, 3]))
        self.home_back_at = 0.0
        self.at_home, self.ledger, self.said, self.failures = set(), [], [], []
        self.head = HeadPort(self)
        for node in self.nodes:
            if not (node.number and "absent" in self.faults and self.die.random() < 0.5):
                self.after(node.number and self.delay(), node.boot)
        for fault in self.faults:
            moment = self.die.choice([0.05, 0.5, 2, 6]) * self.die.random()
            self.after(moment, getattr(self, f"_{fault}"), self.die.choice(self.nodes))

    def now(self):
        return self.time

    def wake_at(self, when):
        if when < FOREVER:
            heapq.heappush(self._agenda, (when, next(self._order), None, ()))

    def after(self, seconds, action, *arguments):
        if seconds < FOREVER:
            heapq.heappush(
                self._agenda, (self.time + seconds, next(self._order), action, arguments)
            )

    def delay(self):
        return self.die.choice([0.001, 0.01, 0.1]) * self.die.random()

    def run(self):
        while any(node.booted and not node.gone for node in self.nodes) or not self.time:
            assert self._agenda, "nothing will ever happen again"
            when, _, action, arguments = heapq.heappop(self._agenda)
            self.time = max(self.time, when)
            assert self.time < LATEST_END, "a wait has no deadline"
            if action:
                action(*arguments)
            for node in self.nodes:
                if not node.gone:
                    node.tasks.advance()

    def _remove(self, _):
        for node in self.nodes:
            self.after(self.delay(), self._evict, node)

    def _evict(self, node):
        if node.booted and not node.gone and node.signalled_at is None:
            node.signalled_at = self.time
            node.worker.signalled(signal.SIGTERM, True, KILLING_TIMEOUT)

    def _kill(self, node):
        if node.booted and not node.gone:
            node.end(None)

    def _cable(self, node):
        if node.number:
            node.plugged_at = self.time + self.die.choice([5, 15, 100])

    def _reset(self, node):
        if node.number and node.booted:
            node.hang_up()

    def _daemon(self, node):
        if node.ranks and not node.swept:
            node.send(messages.DaemonEnded(1, -signal.SIGKILL, ""))

    def _home(self, _):
        self.home_back_at = self.time + self.die.choice([8, 40, FOREVER])

    def _absent(self, _):
        pass


class HeadPort:
    """Also the store: a call that the rules do not look at does nothing."""

    def __init__(self, world):
        self._world, self.store = world, self
        paths, nodes = RecordPaths("1.0"), len(world.nodes)
        facts = Facts(OPTIONS, ["solver"], nodes, (), Ledger([], 0), OutputRules(), paths)
        self.protocol = Head(facts, self, world.nodes[0].tasks)

    def __getattr__(self, name):
        return lambda *arguments, **fields: ()

    def note(self, event, **fields):
        self._world.ledger.append(event)

    def say(self, text):
        self._world.said.append(text)

    def flushed(self):
        return True

    def background(self, work, persist=False):
        world, pending = self._world, Pending()

        def try_once():
            if world.nodes[0].gone:
                return
            if world.time >= world.home_back_at:
                pending.value, pending.done = work(), True
            elif persist:
                pending.trouble = "No space left on device"
                world.after(5, try_once)
            else:
                pending.error, pending.done = OSError("No space left on device"), True

        world.after(world.delay(), try_once)
        return pending

    def send(self, node, message):
        self._world.nodes[node].from_head(message)

    def disconnect(self, node):
        self._world.nodes[node].hang_up()

    def leave(self, exit_code, seal_streams):
        self._world.nodes[0].end(exit_code)


class Rank:
    def __init__(self, number, die):
        self.number, self.running, self.signals, self.killed = number, True, [], False
        self.lifetime = die.choice([0.1, 1, 3]) * die.random()
        self.status = die.choice([0] * 12 + [7, -signal.SIGSEGV])
        self.on_signal = die.choice([0, 0, 1, 10, FOREVER])
        if die.random() < 0.3:  # it waits for another rank, which may never answer
            self.lifetime += die.choice([5, 25])


class Node:
    """One node's port, its processes and its end of the link."""

    def __init__(self, world, number):
        self._world, self.number, self.tasks, self.processes = world, number, Tasks(world), self
        self.booted = self.gone = self.swept = self.cut = self.alone = self.released = False
        self.signalled_at = self.exit_code = None
        self.ranks, self.files, self._uploads = [], [], {}
        self.plugged_at, self._last_arrival, self._has_turn = 0.0, {"up": 0, "down": 0}, False

    def boot(self):
        if self._world.nodes[0].gone:
            return
        self.booted, self.worker = True, Worker(self.number, OPTIONS, self, self.tasks)
        hello = messages.Hello(self.number, f"h{self.number}", "", 2, 0, False, [], "", "", "")
        self._carry("up", self._world.head.protocol.joined, hello)

    def _carry(self, way, action, *arguments):
        """In order, as over TCP, and not while the cable is out."""
        world = self._world
        receiver = self if way == "down" else world.nodes[0]
        arrival = max(self._last_arrival[way], self.plugged_at, world.time + world.delay())
        self._last_arrival[way] = arrival + 1e-6
        world.after(arrival - world.time, lambda: receiver.gone or action(*arguments))

    def send(self, message):
        if not self.cut:
            self._carry("up", self._world.head.protocol.received, self.number, message)

    def from_head(self, message):
        if not self.cut:
            self._carry("down", self._receive, message)

    def _receive(self, message):
        self.released |= isinstance(message, messages.Release)
        self.worker.received(message)

    def hang_up(self):
        if not self.cut and self.booted:
            self.cut = True
            self._carry("up", self._world.head.protocol.disconnected, self.number)
            self._carry("down", self.worker.disconnected)

    def end(self, exit_code):
        world = self._world
        self.gone, self.exit_code = True, exit_code
        if exit_code is not None:
            assert not self.busy(0), "a node left while its ranks ran"
            late = self.signalled_at is not None and world.time - self.signalled_at
            assert late < KILLING_TIMEOUT, "HTCondor would have killed the node"
        if exit_code == 0 and not self.number:
            assert 0 not in world.head.protocol.attempt.signals, "success after a stop signal"
        if exit_code is not None and not self.number and not world.faults:
            assert all(node.gone for node in world.nodes), "node 0 was not the last"
        for node in [self] if self.number else world.nodes[1:]:
            node.hang_up()

    def leave(self, exit_code, seal_streams):
        assert self.released or self.alone, "a node left early"
        assert self.released or self._world.faults, "a node went alone for no reason"
        self.end(exit_code)

    # The worker's port.

    def follow(self, order):
        world = self._world
        if isinstance(order, messages.Turn):
            self._has_turn = True
        elif isinstance(order, messages.Start):
            self.ranks = [Rank(number, world.die) for number in order.ranks]
            self.files = [Entry(f"f{n}", f"f{n}", FILE, 1, 0, 0, self.number) for n in order.ranks]
            self.send(messages.Launched(order.launch))
            for rank in self.ranks:
                world.after(rank.lifetime, self._rank_ends, rank, rank.status)

    def _rank_ends(self, rank, status):
        if rank.running and not self.gone:
            rank.running, rank.status = False, status
            if status and not rank.signals:
                self._world.failures.append((self._world.time, status))
            self.send(messages.RankEnded(1, RankEnd(rank.number, status, False, True, status >= 0)))

    def _later(self, value, seconds):
        pending = Pending()
        pending.value = value
        self._world.after(seconds, setattr, pending, "done", True)
        return pending

    def perform(self, id_, request):
        if isinstance(request, requests.Upload):
            self._uploads[id_] = pending = Pending()
            self.tasks.start(self._upload(request.entries, pending))
            return pending
        if isinstance(request, requests.Abandon) and request.id in self._uploads:
            self._uploads[request.id].trouble = "abandoned"
        if isinstance(request, requests.ListOutput):
            assert not self.busy(0), "output was listed while ranks were writing it"
        answers = {
            requests.Prepare: requests.Prepared("same", Installation(MPICH, "5", "/", "mpirun")),
            requests.Measure: NodeUsage(Usage(), [], 0),
            requests.ListOutput: requests.Listed(self.files, [], "", ""),
            requests.Checksum: {},
        }
        return self._later(answers.get(type(request)), self._world.delay())

    def _upload(self, entries, pending):
        world, done = self._world, {}
        while entries and not done and not pending.trouble:
            self._has_turn = False
            self.send(messages.Turn(True))
            yield lambda: self._has_turn or self.alone or pending.trouble
            yield from self.tasks.until(lambda: pending.trouble, world.die.choice([0.01, 1, 4]))
            if world.time >= max(world.home_back_at, self.plugged_at) and not pending.trouble:
                assert "listed" in world.ledger or world.faults, "an upload before the ledger knew"
                done = {entry.name: "sum" for entry in entries}
                world.at_home.update(done)
            self.send(messages.Turn(False))
            self.send(messages.Progress(0, "" if done else "No space left on device"))
            yield from self.tasks.until(lambda: done or pending.trouble, 3)  # noqa: B023
        pending.value, pending.done = requests.Uploaded(done, pending.trouble), True

    def usage(self):
        return None

    def go_alone(self):
        self.alone = True

    def rescue(self):
        return self._later("rescued", max(self._world.home_back_at - self._world.time, 0.1))

    def report(self, text):
        return self._later(None, 0.1)

    # Its processes.

    def stop(self, launch, number):
        for rank in self.ranks:
            if rank.running and not rank.signals:
                rank.signals.append(self._world.time)
                self._world.after(
                    rank.on_signal, self._rank_ends, rank, self._world.die.choice([0, -15])
                )

    def busy(self, launch):
        return any(rank.running for rank in self.ranks)

    def kill(self, launch):
        for rank in self.ranks:
            if rank.running:
                assert self._world.time - rank.signals[0] > OPTIONS.grace - 0.01, "a short grace"
                rank.killed = True
                self._world.after(0.01, self._rank_ends, rank, -signal.SIGKILL)

    def halted(self, launch):
        return requests.Halted([rank.number for rank in self.ranks if rank.killed], "")

    def end_launcher(self, launch):
        self.swept = True
        running = [node for node in self._world.nodes if node.busy(0) and not node.gone]
        assert self._world.faults or not running, "a daemon went while ranks needed it"

    def output_open(self, launch):
        return False

    def close_output(self, launch):
        pass

    def any_left(self):
        return False


def simulate(seed):
    """Returns the job's exit code, or None if node 0 was killed."""
    world = World(seed)
    world.run()
    exit_code, ranks = world.nodes[0].exit_code, [r for node in world.nodes for r in node.ranks]
    owed = {entry.name for node in world.nodes for entry in node.files}
    if exit_code == 0:
        assert len(ranks) == 2 * len(world.nodes), "success without running"
        assert not any(rank.status or rank.signals or rank.running for rank in ranks), "false 0"
        assert world.at_home == owed, "success with output missing"
    elif exit_code is not None and not world.nodes[0].alone:
        assert world.said, "a failure that does not say why"
    if not world.faults:
        assert world.at_home == owed, "work was lost"
        assert "final" in world.ledger, "a restart would compute again"
        # Two failures closer than the delays on the link can be seen in either order.
        first = [s for when, s in world.failures if when < world.failures[0][0] + 0.3]
        assert exit_code in [128 - s if s < 0 else s for s in first or [0]], "not the first failure"
    return exit_code
