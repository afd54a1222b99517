"""Getting a checkpoint back, when something is in the way."""

from support.simulation import OPTIONS, Event, Job, Scenario
from support.simulation.agenda import FOREVER

from condor_mpi.protocol import requests

SAVING = OPTIONS._replace(checkpoint=("state.*",), checkpoint_every=1)


def _crashed(faults=(), commands=()):
    """A job that has saved several sets. The arguments are for its second attempt."""
    faults = [[Event("crash", "running", 59)], faults]
    job = Job(Scenario(options=SAVING, lifetime=60, faults=faults, commands=[[], commands]))
    job.next_attempt().run()
    assert len(job.access_point.sets) > 2
    return job


def _restarted(faults=(), commands=()):
    return _crashed(faults, commands).next_attempt()


def test_an_older_checkpoint_is_not_fetched_while_a_node_still_fetches_the_damaged_one():
    world, began = _restarted(), []
    stored, first = world.job.access_point, world.nodes[0]
    del stored.files[stored.checkpoint_lists[max(stored.sets)][-1].name]  # node 1's

    def fetch_slowly(transfer, at_once=first.transfers.move):
        if isinstance(transfer.request, requests.Download):
            began.append(world.time)
            yield from first.tasks.until(lambda: False, 5)
        yield from at_once(transfer)

    first.transfers.move = fetch_slowly
    world.run()
    assert began[1] - began[0] >= 5


def test_stop_ends_the_retries_of_a_restore_whose_access_point_is_out():
    world = _restarted([Event("outage", seconds=FOREVER)], [Event("stop", "preparing", 12)])
    world.after(11, setattr, world.nodes[1].link, "plugged_at", 30)  # so that node 0 stays a while
    world.run()
    tries = [when for when, call in world.head.store.calls if call == "load_checkpoint"]
    assert len(tries) == 3 and max(tries) < world.owner.stopped_at < world.time - 9
    assert (world.exit_code, world.ranks) == (143, [])


def test_stop_cancels_the_downloads_of_a_restore_whose_access_point_is_out():
    world, seen = _restarted(commands=[Event("stop", "preparing", 12)]), []

    def lose_the_access_point(transfer, move=world.nodes[0].transfers.move):
        world.faults.append("outage")
        world.out_until = FOREVER
        yield from move(transfer)
        seen.append(world.time)

    world.nodes[0].transfers.move = lose_the_access_point
    world.run()
    assert 0 < seen[0] - world.owner.stopped_at < 1
    assert (world.exit_code, world.ranks) == (143, [])


def test_the_program_is_not_started_on_a_set_that_only_some_nodes_have_put_into_place():
    world = _restarted()
    world.faults.append("disk")
    world.nodes[
        1
    ].files.fails_in = 5  # it first looks for a kept result, gets ready and lists inputs
    world.run()
    assert (world.exit_code, world.ranks) == (125, [])
    assert "could not be put into place: on node 1" in world.said[0]


def test_the_older_kept_set_is_found_behind_one_that_was_passed_over():
    job = _crashed()
    stored = job.access_point
    older, newer = sorted(stored.checkpoint_lists)
    del stored.checkpoint_lists[newer]
    job.scenario.faults, job.scenario.commands = (), [[], [Event("stop", "running", 2.5)]]
    job.scenario.options, job.scenario.obedient = SAVING._replace(checkpoint_every=None), True
    job.next_attempt().run()
    assert sorted(stored.checkpoint_lists) == [older, newer + 1]
    del stored.checkpoint_lists[newer + 1]
    job.completions += 1
    world = job.next_attempt()
    world.run()
    assert world.recorded("restored") == [{"number": older}]
