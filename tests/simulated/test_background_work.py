"""What node 0 writes to the access point without waiting for it."""

from functools import partial

from support.simulation import Job, Scenario


def test_writes_arrive_in_the_order_in_which_they_were_asked_for():
    world, written = Job(Scenario(lifetime=60)).next_attempt(), []

    def write_all():
        for number in range(20):
            world.head.protocol.attempt.in_background("write", partial(written.append, number))

    world.nodes[0].after(5, write_all)
    world.run()
    assert written == list(range(20))
