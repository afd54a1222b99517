"""Who is asked what, and what becomes of a request that is not answered."""

import pytest
from support.simulation import OPTIONS, Event, Job, Scenario
from support.simulation.agenda import FOREVER

from condor_mpi.protocol import requests
from condor_mpi.protocol.head.nodes import NodeError
from condor_mpi.protocol.tasks import GaveUp


def _while_two_nodes_hang(ask):
    """Run `ask(attempt)` on node 0. Returns the world, and the time and kind of its error."""
    faults = [[Event("hang", "running", node=node, seconds=15) for node in (1, 3)]]
    world, errors = Job(Scenario(nodes=4, lifetime=20, faults=faults)).next_attempt(), []

    def task():
        try:
            yield from ask(world.head.protocol.attempt)
        except (NodeError, GaveUp) as error:
            errors.append((round(world.time), error))

    world.after(2, world.nodes[0].tasks.start, task())
    world.run()
    assert world.exit_code == 0
    assert [node.files.cancelled for node in world.nodes] == [[], [requests.Inspect()]] * 2
    return world, *errors


def test_results_names_the_nodes_that_did_not_answer_and_cancels_their_work():
    world, (when, error) = _while_two_nodes_hang(
        lambda attempt: attempt.nodes.ask_all(requests.Inspect(), attempt.after(5)).results()
    )
    one, three = (world.nodes[node].host for node in (1, 3))
    assert when == 7
    assert error.message == f"no answer from node 1 ({one}), node 3 ({three})"


def test_a_request_whose_asker_is_cancelled_is_cancelled_on_the_node():
    def ask(attempt):
        round_ = attempt.nodes.ask_all(requests.Inspect(), attempt.after(600))
        return attempt.tasks.within(3, round_.results())

    _, (when, error) = _while_two_nodes_hang(ask)
    assert (when, type(error)) == (5, GaveUp)


@pytest.mark.parametrize("copy", ["broadcast", "gather"])
def test_a_copy_whose_node_never_answers_ends_with_an_error_that_names_it(copy):
    faults = [[Event("hang", "running", node=1, seconds=FOREVER)]]
    scenario = Scenario(options=OPTIONS._replace(script=True), script=(copy,), faults=faults)
    world = Job(scenario).next_attempt()
    world.run()
    [script] = world.ranks
    node = f"node 1 ({world.nodes[1].host})"
    said = {"broadcast": f"on {node}: time ran out", "gather": f"no answer from {node}"}
    assert script.errors == [said[copy]]
    assert (script.ended_at // 60, world.exit_code) == (30, 125)


@pytest.mark.parametrize(
    ("in_place", "listers"),
    [((0, 1, 2, 3), []), ((), [0, 1, 2, 3]), ((1, 3), [0, 1, 2]), ((0, 1, 2), [0, 3])],
)
def test_of_the_nodes_in_place_one_lists_files_and_only_if_others_are_not(in_place, listers):
    world = Job(Scenario(nodes=4, in_place=in_place)).next_attempt()
    world.run()

    def asked(kind):
        return [(n.number, one) for n in world.nodes for one in n.asked if isinstance(one, kind)]

    assert world.exit_code == 0
    assert [node for node, request in asked(requests.Prepare) if request.note_inputs] == listers
    assert [node for node, _ in asked(requests.ListOutput)] == listers
