"""The promises of --time-limit, --warn and --silence-limit, on a stopwatch of our own."""

from condor_mpi.model.outcome import LIMIT
from support.simulation.agenda import require

_EXACT = 0.01
_ON_THE_WAY = 0.25  # what happens while an answer travels cannot be known
_TO_LOOK = 1.5  # for a few rounds of asking every node


class LimitRules:
    def __init__(self, world):
        self._world, self._options = world, world.options
        self._spells = []  # from, until
        self._activity = []  # when anything was printed or written
        self._warnings = set()  # node, signal

    @property
    def suspended(self):
        return bool(self._spells) and self._spells[-1][1] is not None

    def run(self, on):
        if on and (self.suspended or not self._spells):
            self._spells.append([self._world.time, None])
        elif not on and not self.suspended:
            self._spells[-1][1] = self._world.time

    def _ran_until(self, when):
        return sum(max(0, min(when, end or when) - start) for start, end in self._spells)

    def activity(self):
        self._activity.append(self._world.time)

    def warned(self, node, number):
        require((node, number) not in self._warnings, "a warning came twice")
        self._warnings.add((node, number))
        due = self._options.time_limit - dict(self._options.warn)[number]
        require(abs(self._ran_until(self._world.time) - due) < _EXACT, "a warning was not on time")
        self._world.reach("warning")

    def attempt_ended(self):
        world, outcome = self._world, self._world.outcome
        ran = self._ran_until(world.decided_at)
        cause = outcome.message if outcome and outcome.kind == LIMIT else ""
        if not world.nodes[0].alone and world.exit_code is not None:
            require((world.exit_code == 124) == bool(cause), "124 and the limits do not agree")
        if not self._spells:
            return
        if limit := self._options.time_limit:
            require(ran < limit + _EXACT, "the time limit came late")
            for number, lead in self._options.warn:
                warned = all((node.number, number) in self._warnings for node in world.nodes)
                require(warned or ran < limit - lead + _EXACT, "a warning never came")
        if "--time-limit" in cause:
            require(ran > limit - _EXACT, "124 before the time limit")
            world.reach("time limit after a suspension" if self._spells[1:] else "time limit")
        if limit := self._options.silence_limit:
            moments = [0, *(self._ran_until(t) for t in self._activity if t < world.decided_at)]
            longest = max(b - a for a, b in zip(moments, [*moments[1:], ran]))
            # The time between two runs of the program is not held against the second.
            exact = not world.faults and not world.recorded("checkpoint-exit")
            require(longest < limit + _TO_LOOK or not exact, "the silence limit came late")
        if "--silence-limit" in cause:
            require(longest > limit - _ON_THE_WAY, "124 without such a silence")
            world.reach("silence limit after a suspension" if self._spells[1:] else "silence limit")
