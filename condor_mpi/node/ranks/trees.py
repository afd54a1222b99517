"""Signal and inspect each rank's tree of processes. It reads much of /proc, and so may block."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from condor_mpi.node.ranks.rank import Rank
from condor_mpi.process import children, threads, tree
from condor_mpi.protocol.messages import DRIVER
from condor_mpi.protocol.requests import Inspected
from condor_mpi.transfer.scan import Folder

_TO_STOP = 1.5


def warn(ranks: Sequence[Rank], number: int) -> int:
    """Send a warning signal, such as SIGUSR1, to the ranks. Returns how many ranks got it.

    A driver gets it only if it has a handler for it.
    """
    members = tree.descendants()
    for rank in ranks:
        family = tree.family_of(rank.pid, members)
        targets = tree.warning_targets(family, number)
        if rank.number == DRIVER:
            targets = [member for member in family[:1] if member.catches(number)]
        for member in targets or family[: rank.number != DRIVER]:
            children.send(member.pid, number)
    return sum(rank.number != DRIVER for rank in ranks)


def set_frozen(tags: Collection[int], on: bool) -> list[str]:
    """Stop or continue all processes with these ranks' tags. Returns those that did not stop."""
    if not on:
        tree.thaw([member for member in tree.descendants() if member.tag in tags])
        return []
    moving, deadline = tree.freeze(tags), time.monotonic() + _TO_STOP
    while (moving := [m for m in moving if not m.at_rest()]) and time.monotonic() < deadline:
        threads.sleep(0.005)
    return [member.describe() for member in moving]


def inspect(ranks: Sequence[Rank], folder: Folder, scratch: str) -> Inspected:
    """Return how long ago anything was written or printed, and the state of each rank."""
    # Not st_mtime, which an unpacked archive may have put in the future.
    newest = max((found.st_ctime for _, found in folder.walk()), default=0)
    for path, _ in tree.files_being_written():
        with suppress(OSError):
            if not path.startswith(("/dev/", scratch)):
                newest = max(newest, os.stat(path).st_ctime)
    # The head has not seen a line that is unfinished, such as a progress bar.
    newest = max([newest, *(out.last_read for rank in ranks for out in rank.sources)])
    members, states = tree.descendants(), []
    for rank in ranks:
        main = tree.main_program(rank.pid, members) if rank.running else None
        states.append((rank.number, main.state() if main else "ended"))
    return Inspected(max(0, time.time() - newest), sorted(states))
