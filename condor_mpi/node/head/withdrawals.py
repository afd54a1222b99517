"""Stop a group if a member was held or removed, even if HTCondor has failed to signal it."""

from __future__ import annotations

import signal
from contextlib import suppress

from condor_mpi.batch.site import Site
from condor_mpi.node.loop import Loop
from condor_mpi.protocol.head.head import Head
from condor_mpi.protocol.messages import Signalled
from condor_mpi.protocol.tasks import NEVER, Task

_INTERVAL = 2


def watch(site: Site, loop: Loop, head: Head) -> Task[None]:
    attempt = head.attempt
    while not (yield from loop.tasks.until(attempt.decided, _INTERVAL)):
        with suppress(OSError):  # the next look tries again
            withdrawn = yield from loop.in_thread(site.withdrawn_nodes)
            for node in () if attempt.decided() else attempt.nodes.members.keys() & withdrawn:
                head.received(node, Signalled(signal.SIGTERM, True, NEVER))
