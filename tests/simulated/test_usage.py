"""The run record of a large job does not grow with its run time."""

from functools import cache

from support.simulation import Job, Scenario

from condor_mpi.protocol.head import usage

DAY = 86400


def test_usage_events_of_thousands_of_ranks_stay_bounded_over_a_day(monkeypatch):
    monkeypatch.setattr(usage, "_fields", cache(usage._fields))  # only to save time
    world = Job(Scenario(nodes=1, cpus=2000, lifetime=DAY, latest_end=2 * DAY)).next_attempt()
    world.run()
    *regular, last = (
        sum(len(node["ranks"]) for node in event["nodes"]) for event in world.recorded("usage")
    )
    saves = [when for when, call in world.head.store.calls if call == "save_usage"]
    assert world.exit_code == 0
    assert 2000 < sum(regular) <= 20_000 and last == 2000
    assert saves[0] < 120 and saves[-1] > 0.98 * DAY and len(saves) < 400
