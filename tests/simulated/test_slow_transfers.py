"""The default time limit is for a transfer that has stalled, not for a slow one."""

import pytest
from support.simulation import OPTIONS, Event, Job, Scenario

from condor_mpi.protocol import requests

BY_DEFAULT = OPTIONS._replace(transfer_timeout=None)


def _take(world, kind, minutes, pace):
    """Make transfers of this kind last, with `pace` bytes a minute."""
    for node in world.nodes:

        def move(transfer, node=node, at_once=node.transfers.move):
            for _ in range(minutes if isinstance(transfer.request, kind) else 0):
                transfer.bytes_sent += pace
                if (yield from node.tasks.until(transfer.cancelled, 60)):
                    return
            yield from at_once(transfer)

        node.transfers.move = move
    world.faults += ["stall"] * (not pace)


@pytest.mark.parametrize(("pace", "exit_code"), [(0, 125), (1, 0)])
def test_default_time_limit_ends_a_stalled_upload_but_not_a_slow_one(pace, exit_code):
    world = Job(Scenario(nodes=1, options=BY_DEFAULT, latest_end=4000)).next_attempt()
    _take(world, requests.Upload, 60, pace)
    world.run()
    assert world.exit_code == exit_code


@pytest.mark.parametrize(("pace", "exit_code", "minutes"), [(0, 125, 30), (1, 0, 40)])
def test_default_time_limit_ends_a_stalled_restore_but_not_a_slow_one(pace, exit_code, minutes):
    options = BY_DEFAULT._replace(checkpoint=("state.*",), checkpoint_every=1)
    faults = [[Event("crash", "running", 19)]]
    job = Job(Scenario(nodes=1, options=options, lifetime=20, faults=faults, latest_end=4000))
    job.next_attempt().run()
    world = job.next_attempt()
    _take(world, requests.Download, 40, pace)
    world.run()
    assert (world.exit_code, world.time // 60) == (exit_code, minutes)
    assert ("continuing from checkpoint" if pace else "not be fetched in time") in world.said[0]
    assert bool(world.ranks) == bool(pace)
