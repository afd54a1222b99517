"""What can go wrong around a job."""

import signal

from condor_mpi.protocol import messages
from support.simulation.agenda import FOREVER


class Faults:
    def __init__(self, world):
        self._world = world

    def strike(self, event):
        if event.kind != "absent":  # that one has struck before any node started
            self._world.faults.append(event.kind)
            until = self._world.time + (event.seconds or 0)
            getattr(self, event.kind)(self._world.nodes[event.node], until)

    def remove(self, _, until):
        for node in self._world.nodes:
            node.after(self._world.delay(), self.evict, node, until)

    def evict(self, node, _):
        """The node learns only a moment later how long it has."""
        if node.booted and not node.gone and node.signalled_at is None:
            node.signalled_at, lag = self._world.time, 0.1 * self._world.die.random()
            node.worker.signalled(signal.SIGTERM, True, FOREVER)
            left = self._world.scenario.killing_timeout - lag
            node.after(lag, node.worker.signalled, signal.SIGTERM, True, left)

    def kill(self, node, _):
        if node.booted and not node.gone:
            node.end(None)

    def crash(self, _, until):
        """All nodes die at once, and the job is restarted."""
        for node in self._world.nodes:
            self.kill(node, until)

    def cable(self, node, until):
        if node.number:
            node.link.plugged_at = until

    def reset(self, node, _):
        if node.number:
            node.link.hang_up()

    def daemon(self, node, _):
        for launch in sorted(node.processes.daemons)[-1:] if not node.gone else ():
            node.send(messages.DaemonEnded(launch, -signal.SIGKILL, ""))

    def outage(self, _, until):
        """Every call to the access point fails."""
        self._world.out_until = until

    def flicker(self, _, until):
        """Some calls fail, so that work is left half done."""
        self._world.flickers_until = until

    def freeze(self, _, until):
        """Calls neither fail nor return."""
        self._world.frozen_until = until

    def hang(self, node, until):
        """The node's disk does not answer, but its heartbeat goes on."""
        node.files.hung_until = until

    def disk(self, node, _):
        """One of the node's next few requests about files fails."""
        node.files.fails_in = self._world.die.randint(1, 4)
