"""The job's owner, who suspends, resumes and stops it."""

from condor_mpi.protocol.head.commands import Commands
from support.simulation.agenda import require


class Owner:
    def __init__(self, world):
        self._world = world
        self.stopped_at = self.grace = None  # of a `stop` that came in time

    def command(self, event):
        if not self._world.nodes[0].gone:
            self._world.nodes[0].tasks.start(getattr(self, event.kind)(event.seconds))

    def _send(self, verb, **fields):
        head = self._world.head.protocol
        return Commands(head.attempt, head.job_usage).obey({"event": verb, "id": "1", **fields})

    def _pause(self, verb):
        world = self._world
        if in_time := not world.outcome:
            world.limit_rules.run(verb == "resume")
            world.reach(verb)
        reply = yield from self._send(verb)
        require(reply["ok"] == in_time or world.faults, f"`{verb}` got the wrong reply")

    def suspend(self, seconds):
        first = self._world.nodes[0]
        first.after(seconds, first.tasks.start, self._pause("resume"))
        yield from self._pause("suspend")

    def stop(self, grace):
        world = self._world
        if in_time := not world.outcome:
            self.stopped_at, self.grace = world.time, grace
            world.reach("stop while suspended" if world.limit_rules.suspended else "stop")
        reply = yield from self._send("stop", grace=grace)
        require(reply["ok"] == in_time, "`stop` got the wrong reply")
