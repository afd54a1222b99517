"""A slice of `benchmarks/orderings.py`."""

import signal
from collections import Counter
from itertools import count

import pytest
from support.simulation import OPTIONS, Node, Rank, World, simulate

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.ledger import Ledger
from condor_mpi.model.files.manifest import FILE, Entry, manifest_digest
from condor_mpi.model.installation import MPICH, MVAPICH
from condor_mpi.model.outcome import RankEnd
from condor_mpi.protocol import messages, requests

ONCE_BROKEN = (67995,)


def test_no_ordering_of_events_breaks_a_rule():
    ends = Counter()
    for seed in (*range(1500), *ONCE_BROKEN):
        try:
            ends[simulate(seed)] += 1
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
    assert ends.keys() == {None, 0, 7, 125, 139, 143}, "the die no longer reaches every ending"


def _sound_world():
    """Several nodes, and no fault."""
    return next(world for world in map(World, count()) if world.nodes[1:] and not world.faults)


def _make_ranks_last(monkeypatch):
    rank_init = Rank.__init__

    def long_and_well(rank, *arguments):
        rank_init(rank, *arguments)
        rank.lifetime, rank.status = 200, 0

    monkeypatch.setattr(Rank, "__init__", long_and_well)


def test_nodes_that_were_stopped_for_the_node_timeout_listen_before_they_judge(monkeypatch):
    """A node's clock may have run on, and then its timers fire before it has read a message."""
    world = _sound_world()

    def stall():
        world.time += 2 * OPTIONS.node_timeout

    _make_ranks_last(monkeypatch)
    world.after(20, stall)
    world.run()
    assert [node.exit_code for node in world.nodes] == [0] * len(world.nodes)


@pytest.mark.parametrize("order", [1, -1], ids=["in-order", "overtaken"])
@pytest.mark.parametrize(
    ("family", "first", "second", "exit_code", "blamed"),
    [
        (MVAPICH, {"status": 0}, {"status": -signal.SIGSEGV}, 1, 2),
        (MVAPICH, {"status": 3}, {"status": -signal.SIGSEGV}, 3, 2),
        (MVAPICH, {"status": -signal.SIGSEGV}, {"status": 15, "aborted": True}, 139, 2),
        (MVAPICH, {"status": 0, "finalized": True}, {"status": -signal.SIGSEGV}, 139, 0),
        (MVAPICH, {"status": 0}, {"status": 5, "aborted": True}, 5, 0),
        (MPICH, {"status": 0}, {"status": -signal.SIGSEGV}, 139, 0),
    ],
)
def test_a_rank_of_mvapich_that_crashes_as_its_peer_leaves_is_not_the_first_failure(
    monkeypatch, order, family, first, second, exit_code, blamed
):
    code, said = _two_ranks_end(monkeypatch, family, first, second, order)
    assert code == exit_code
    assert said.startswith(f"rank {blamed} ") and "may have been first" not in said


@pytest.mark.parametrize("family", [MVAPICH, MPICH])
def test_of_two_crashes_under_mvapich_neither_is_said_to_be_the_cause(monkeypatch, family):
    crash = {"status": -signal.SIGSEGV}
    code, said = _two_ranks_end(monkeypatch, family, crash, crash, -1)
    assert (code, "rank 0 " in said, "rank 2 " in said) == (139, True, True)
    assert ("may have been first" in said) == (family == MVAPICH)


def _two_ranks_end(monkeypatch, family, first, second, order):
    """Ranks 2 and 0. With an `order` of -1, the second report overtakes the first."""
    world = _sound_world()
    monkeypatch.setattr("support.simulation.MPICH", family)

    def end(number, how):
        node = world.nodes[number // 2]
        node.ranks[0].running = False
        how = {"initialized": True, "finalized": False, **how}
        node.send(messages.Initializing(1))
        node.send(messages.RankEnded(1, RankEnd(number, **how)))

    _make_ranks_last(monkeypatch)
    world.after(20, end, 2, first)
    world.after(20 + 0.15 * order, end, 0, second)
    world.run()
    return world.nodes[0].exit_code, world.said[0]


def test_an_older_checkpoint_is_not_fetched_while_a_node_still_fetches_the_damaged_one(monkeypatch):
    entries = [Entry("state", "state", FILE, 1, 0o600, 0, node) for node in (0, 1)]
    saved = {"event": "checkpoint", "attempt": 1, "digest": manifest_digest(entries)}
    ledger = Ledger([{**saved, "number": number} for number in (1, 2)], 0)
    monkeypatch.setattr("support.simulation.Ledger", lambda *_: ledger)
    monkeypatch.setattr("support.simulation.OPTIONS", OPTIONS._replace(checkpoint=["*"]))
    world = _sound_world()
    world.head.load_checkpoint = lambda number: entries
    began, perform = [], Node.perform

    def fetch_slowly_or_fail(node, id_, request):
        if isinstance(request, requests.ListCheckpoint):
            return node._later(requests.CheckpointListed([], "", ""), 0)
        if not isinstance(request, requests.Fetch):
            return perform(node, id_, request)
        began.extend([world.time] * (node.number == 0))
        pending = node._later(None, 5 if node.number == 0 else 0)
        pending.error = CondorMpiError("it has changed") if node.number else None
        return pending

    monkeypatch.setattr(Node, "perform", fetch_slowly_or_fail)
    world.run()
    assert began[1] - began[0] >= 5
