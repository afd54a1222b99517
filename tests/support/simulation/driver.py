"""A --script program, and node 0's end of the commands that it runs."""

from condor_mpi.model.commands.mpirun_line import MpirunLine
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.protocol.head.script.launches import Caller, Launches
from condor_mpi.protocol.head.script.sharing import Sharing
from support.simulation.agenda import require
from support.simulation.rank import Rank


class Driver(Rank):
    """It stops at the first step that fails, as under `set -e`."""

    def live(self, status):
        head = self._world.head
        if not head.script:
            sharing = Sharing(head.protocol.attempt)
            head.script = sharing, Launches(head.protocol.attempt, head.protocol.running, sharing)
        (self._script, self._launches), self._awaited = head.script, []
        self.errors = []
        self.node.tasks.start(self._run(status))

    def _run(self, status):
        for step in self._world.scenario.script:
            codes, count = [], 0
            for call in getattr(self, step)():
                self.node.tasks.start(self._serve(call, codes))
                count += 1
            yield lambda: len(codes) == count and not self.suspended  # noqa: B023
            if not self.running:
                return
            if any(codes):
                status = max(codes)
                break
        self.later(self._world.delay(), self.end, status)

    def _serve(self, call, codes):
        try:
            codes.append((yield from call) or 0)
        except CondorMpiError as error:
            self.errors.append(error.message)
            require(
                self._world.faults or self._world.outcome or not self.running,
                "a script's command failed",
            )
            codes.append(error.exit_code)

    def end(self, status):
        for launch in self._awaited if self.running else ():
            launch.cancelled = True
        super().end(status)

    # The steps. Each returns the commands that the script then waits for.

    def mpirun(self):
        return [self._mpirun()]

    def two_at_once(self):
        return [self._mpirun(), self._mpirun()]

    def cancelled(self):
        return [self._mpirun(cancel_after=self._world.die.choice([0.01, 1]))]

    def in_background(self):
        self.node.tasks.start(self._serve(self._mpirun(awaited=False), []))
        return []

    def broadcast(self):
        return [self._broadcast()]

    def gather(self):
        return [self._gather()]

    def _mpirun(self, cancel_after=None, awaited=True):
        world = self._world
        size = world.die.randint(1, len(world.nodes) * world.scenario.cpus)
        line = MpirunLine(["-n", str(size), "solver"], {})
        caller = Caller({}, ".", stdin="/dev/null" * world.die.randint(0, 1))
        launch = yield from self._launches.add(line, caller, lambda: awaited and not self.running)
        self._awaited += [launch] * awaited
        if cancel_after:
            self.node.after(cancel_after * world.die.random(), setattr, launch, "cancelled", True)
        if len(world.head.protocol.running.launches) > 2:
            world.reach("concurrent launches")
        outcome = yield from self._launches.run(launch)

        ranks = [rank for rank in world.ranks if rank.launch == launch.number]
        lost = world.head.protocol.attempt.nodes.lost
        left = [r for r in ranks if r.running and not r.node.gone and r.node.number not in lost]
        require(not left, "a rank outlived its mpirun")
        require(outcome or launch.cancelled or world.outcome, "a launch ended for no reason")
        if outcome and not outcome.exit_code:
            require([rank.status for rank in ranks] == [0] * size, "a false 0 from mpirun")
        elif outcome and not world.faults:
            require(any(rank.status for rank in ranks), "mpirun failed for no reason")
        world.reach("launch" if outcome else "cancelled launch")
        return outcome.exit_code if outcome else 0 if cancel_after else 143

    def _broadcast(self):
        text = self.write("input")
        yield from self._script.broadcast(["input"])
        for node in self._world.nodes:
            file = node.directory.files.get("input")
            require(not self.running or (file and file.text == text), "a broadcast missed a node")
        self._world.reach("broadcast")

    def _gather(self):
        def results(node):
            return {file.text for name, file in node.directory.new().items() if name[0] == "g"}

        wanted = set().union(*map(results, self._world.nodes))
        yield from self._script.gather(["g*"])
        require(wanted <= results(self.node), "a gather missed a file")
        self._world.reach("gather")
