"""Start a node's ranks: in bulk where that is possible, and one by one where it is not."""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.hints import Callable
from condor_mpi.model.outcome import describe_status
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.node.loop import Loop
from condor_mpi.node.ranks.reaper import Ended, Reaper
from condor_mpi.process import bulk_start, children
from condor_mpi.protocol.tasks import Condition, Task


class Wanted(NamedTuple):
    child: children.Child
    on_start: Callable[[int], object]  # gets the pid
    on_failure: Callable[[CondorMpiError | OSError], object]  # in place of `on_start`
    on_end: Ended


def start_all(ranks: Sequence[Wanted], loop: Loop, reaper: Reaper, cancel: Condition) -> Task[None]:
    """Start the ranks, but no more of them once `cancel` holds.

    What a helper cannot start is forked, which also finds the reason if that fails too.
    """

    def fork(rank: Wanted) -> None:
        try:
            pid = reaper.start(rank.child, rank.on_end)
        except OSError as error:
            rank.on_failure(error)
        else:
            rank.on_start(pid)

    left = {rank.child.tag: rank for rank in ranks}
    for alike in bulk_start.alike([rank.child for rank in ranks]):
        if not cancel():
            yield from _in_bulk(alike, left, loop, reaper, cancel)
    for rank in () if cancel() else left.values():
        fork(rank)


def _in_bulk(
    alike: Sequence[children.Child],
    left: dict[int, Wanted],
    loop: Loop,
    reaper: Reaper,
    cancel: Condition,
) -> Task[None]:
    """Have a helper start these children. Those that it deals with are removed from `left`."""
    tags, statuses = iter([child.tag for child in alike]), list[int]()

    def take_started() -> None:
        for pid, lifeline in helper.take_started():
            rank = left.pop(next(tags))
            rank.on_start(reaper.adopt(pid, rank.on_end, lifeline))

    def helper_ended(status: int, _: str) -> None:
        take_started()
        loop.watch(helper.reports, None)
        helper.close()
        statuses.append(status)

    try:
        helper = bulk_start.Helper(alike)
    except OSError:
        return
    reaper.adopt(helper.pid, helper_ended)
    loop.watch(helper.reports, take_started)
    yield lambda: statuses or cancel()
    if not statuses:
        children.kill_group(helper.pid)
        yield lambda: statuses
    elif statuses[0]:  # it may have started one more, which must not run twice
        error = CondorMpiError(f"the process that starts it {describe_status(statuses[0])}")
        for tag in tags:
            left.pop(tag).on_failure(error)
