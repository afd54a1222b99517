"""A slice of `benchmarks/orderings.py`, and orderings that are too rare to be left to the die."""

import signal

import pytest
from support.simulation import OPTIONS, Job, Scenario, draw
from support.simulation.faults import Faults
from support.simulation.scenario import AGAIN, FAULTS

from condor_mpi.model.launch.installation import INTEL_MPI, MPICH, MVAPICH
from condor_mpi.model.outcome import RankEnd
from condor_mpi.protocol import messages, requests
from condor_mpi.protocol.stop_deadlines import StopDeadlines

ONCE_BROKEN = (7480, 2502, 6389, 12907, 50311, 55374, 71555, 97965)
SEEDS = (*range(900), *ONCE_BROKEN)
OWN_ABORT = {"status": 5, "aborted": True, "own_abort": True}
GAVE_UP = "Abort(1009351695) on node 0 (rank 0 in comm 0): Fatal error in internal_Comm_spawn: "
FEATURES = {
    *FAULTS,
    *("in place", "partly in place", "retry", "rescue", "stray"),
    *("regular save", "save after a stop", "save after a checkpoint exit", "set refused"),
    *("restore", "older set restored", "no set usable", "barren exits", "unfinished after an exit"),
    *("redelivery of what was delivered", "redelivery of what was kept", "computed again"),
    "result from a kept copy",
    "result without names",
    *("file that waits", "requeue", "rerun", "too many restarts"),
    *("return to a result", "return to look for a result"),
    *("launch", "concurrent launches", "cancelled launch", "broadcast", "gather"),
    *("time limit", "time limit after a suspension", "warning"),
    *("silence limit", "silence limit after a suspension"),
    *("suspend", "resume", "stop", "stop while suspended"),
}


@pytest.fixture(scope="module")
def played():
    """The exit codes and the features that the seeds reach, and the rules that they break."""
    ends, reached, broken = set(), set(), {}
    for seed in SEEDS:
        job = Job(draw(seed))
        try:
            ends.add(job.run())
        except AssertionError as error:
            broken[seed] = str(error)
        reached |= job.reached
    return ends, reached, broken


def test_no_ordering_of_events_breaks_a_rule(played):
    assert played[2] == {}


def test_the_die_reaches_every_ending_and_every_feature(played):
    ends, reached, _ = played
    assert ends == {None, 0, 7, 124, 125, 139, 143}
    assert reached == FEATURES


def test_a_stop_signal_shortens_the_grace_of_a_checkpoint_exit_that_is_under_way():
    options = OPTIONS._replace(checkpoint=("state.*",), checkpoint_exit_code=AGAIN)
    world = _sound_world(options=options, killing_timeout=10)
    head, halts = world.head.protocol, []

    def signal_node_1():
        world.nodes[1].signalled_at = world.time
        head.received(1, messages.Signalled(signal.SIGTERM, True, 10))

    def ask_all(request, deadline, real=head.attempt.nodes.ask_all):
        if isinstance(request, requests.Halt):
            halts.append((head.attempt.phase, request.grace))
        return real(request, deadline)

    head.attempt.nodes.ask_all = ask_all
    world.faults.append("evict")
    world.nodes[0].after(5, signal_node_1)
    world.run()
    assert halts[0] == ("running", StopDeadlines.of(10, OPTIONS.grace).grace)


def _sound_world(**details):
    """Several nodes, no fault, and ranks that run long and well."""
    return Job(Scenario(lifetime=200, **details)).next_attempt()


def test_a_stop_signal_while_the_others_are_leaving_is_a_failure_that_says_why():
    world = _sound_world()

    def evict_at_the_release():
        yield lambda: world.recorded("ended")
        world.faults.append("evict")
        Faults(world).evict(world.nodes[0], None)

    world.nodes[0].tasks.start(evict_at_the_release())
    world.run()
    assert world.exit_code == 143
    assert "the program had finished, but the job was stopped" in world.said[0]


def test_nodes_that_were_stopped_for_the_node_timeout_listen_before_they_judge():
    """A node's clock may have run on, and then its timers fire before it has read a message."""
    world = _sound_world()

    def stall():
        world.time += 2 * OPTIONS.node_timeout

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
        (MPICH, {"status": 3}, {"status": -signal.SIGSEGV}, 3, 2),
        (MPICH, {"status": 3}, {"status": 128 + signal.SIGSEGV}, 3, 2),
        (MPICH, {"status": 7}, {"status": 15, "stderr_tail": GAVE_UP}, 7, 2),
        (MVAPICH, OWN_ABORT, {"status": -signal.SIGSEGV}, 5, 2),
        (MPICH, OWN_ABORT, {"status": 128 + signal.SIGSEGV}, 5, 2),
        (INTEL_MPI, {"status": 0}, {"status": -signal.SIGSEGV}, 139, 0),
    ],
)
def test_a_rank_that_crashes_as_its_peer_leaves_is_not_the_first_failure(
    order, family, first, second, exit_code, blamed
):
    code, said = _two_ranks_end(family, first, second, order)
    assert code == exit_code
    assert said.startswith(f"rank {blamed} ") and "may have been first" not in said
    assert ("the crash may also have come first" in said) == (first == OWN_ABORT)


@pytest.mark.parametrize("family", [MVAPICH, MPICH, INTEL_MPI])
def test_of_two_crashes_under_mpich_neither_is_said_to_be_the_cause(family):
    crash = {"status": -signal.SIGSEGV}
    code, said = _two_ranks_end(family, crash, crash, -1)
    assert (code, "rank 0 " in said, "rank 2 " in said) == (139, True, True)
    assert ("may have been first" in said) == (family != INTEL_MPI)


def _two_ranks_end(family, first, second, order):
    """Ranks 2 and 0. With an `order` of -1, the second report overtakes the first."""
    world = _sound_world(family=family)

    def end(number, how):
        node = world.nodes[number // 2]
        node.processes.ranks[0].running = False
        how = {"initialized": True, "finalized": False, **how}
        node.send(messages.Initializing(1))
        node.send(messages.RankEnded(1, RankEnd(number, **how)))

    world.faults.append("by hand")  # the rules do not know how these ranks have ended
    world.after(20, end, 2, first)
    world.after(20 + 0.15 * order, end, 0, second)
    world.run()
    return world.nodes[0].exit_code, world.said[0]
