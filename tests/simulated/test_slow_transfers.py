"""The default time limit is for a transfer that has stalled, not for a slow one."""

from support import simulation

from condor_mpi.protocol import messages, requests


def test_default_time_limit_ends_a_stalled_upload_but_not_a_slow_one(monkeypatch):
    def upload_for_an_hour(node, entries, pending):
        for minute in range(60):
            node.send(messages.Progress(minute * pace, ""))
            if (yield from node.tasks.until(lambda: pending.trouble, 60)):
                entries = []
                break
        pending.value, pending.done = requests.Uploaded({e.name: "sum" for e in entries}, ""), True

    monkeypatch.setattr(simulation, "OPTIONS", simulation.OPTIONS._replace(transfer_timeout=None))
    monkeypatch.setattr(simulation, "LATEST_END", 4000)

    def is_plain(seed):
        return not simulation.World(seed).faults and simulation.simulate(seed) == 0

    seed, ends = next(filter(is_plain, range(1000))), []
    monkeypatch.setattr(simulation.Node, "_upload", upload_for_an_hour)
    for pace in (0, 1):  # noqa: B007
        world = simulation.World(seed)
        world.run()
        ends.append(world.nodes[0].exit_code)
    assert ends == [125, 0]
