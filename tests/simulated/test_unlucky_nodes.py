"""A node's trouble at the worst moment, which few seeds hit."""

import signal

from support.simulation import OPTIONS, Event, Job, Scenario
from support.simulation.faults import Faults
from support.simulation.rank import Rank
from support.simulation.scenario import AGAIN

from condor_mpi.protocol.head.files.delivery import Delivery
from condor_mpi.protocol.requests import Inspect
from condor_mpi.protocol.tasks import never


def test_the_kept_copy_of_a_node_that_died_while_listing_is_not_dropped():
    job = Job(Scenario(options=OPTIONS._replace(keep_dir="/keep"), shared_keep_dir=True))
    world = job.next_attempt()
    node = world.nodes[1]

    def die_with_the_answer_unsent(message, send=node.send):
        if (1, 1) in job.kept:
            Faults(world).strike(Event("kill", node=1))
        send(message)

    node.send = die_with_the_answer_unsent
    world.run()
    assert world.exit_code == 125 and (1, 1) in job.kept


def test_files_torn_at_a_checkpoint_exit_are_not_run_on_even_if_they_cannot_be_listed():
    options = OPTIONS._replace(checkpoint=("state.*",), checkpoint_exit_code=AGAIN)
    world = Job(Scenario(options=options, lifetime=5, checkpoint_exits=1)).next_attempt()
    node = world.nodes[1]

    def crash_while_saving():
        yield lambda: world.time > 1 and any(rank.status for rank in world.ranks)
        rank = node.processes.ranks[0]
        yield from node.tasks.until(never, 1)
        rank.begin_save()
        rank.end(-signal.SIGSEGV)
        world.faults.append("disk")
        node.files.fails_in = 1

    world.after(2, lambda: world.nodes[0].processes.ranks[0].end(AGAIN))
    node.tasks.start(crash_while_saving())
    world.run()
    assert world.exit_code == 125 and len(world.ranks) == 4


def test_a_late_answer_does_not_make_a_silence_out_of_two_nodes_that_wrote_in_turn(monkeypatch):
    monkeypatch.setattr(Rank, "be_heard", lambda *_: None)
    world = Job(Scenario(options=OPTIONS._replace(silence_limit=5), lifetime=30)).next_attempt()
    first, second = world.nodes
    for node, moments in ((second, range(1, 10)), (first, range(11, 30))):
        for moment in moments:
            world.after(moment, lambda node=node: node.processes.ranks[0].write("log"))

    world.after(9.2, Faults(world).strike, Event("cable", node=1, seconds=10))
    world.run()
    assert world.exit_code == 0


def test_a_job_that_is_suspended_while_it_is_inspected_is_not_inspected_again(monkeypatch):
    monkeypatch.setattr(Rank, "be_heard", lambda *_: None)
    world = Job(Scenario(options=OPTIONS._replace(silence_limit=5), lifetime=300)).next_attempt()
    node = world.nodes[1]

    def inspections():
        return sum(isinstance(request, Inspect) for request in node.asked)

    def suspend_before_the_answer():
        yield inspections
        yield from node.tasks.until(never, 1)
        world.owner.command(Event("suspend", seconds=60))

    for number in (0, 1):
        world.after(4, Faults(world).strike, Event("hang", node=number, seconds=5))
    node.tasks.start(suspend_before_the_answer())
    world.run()
    assert world.exit_code == 124 and inspections() == 2


def test_nodes_that_are_asked_to_list_just_before_answers_are_due_are_not_lost(monkeypatch):
    def run_late(delivery, outcome, run=Delivery.run):
        attempt = delivery._attempt
        yield from attempt.tasks.until(never, attempt.answers_due.left - 1e-6)
        yield from run(delivery, outcome)
        complaints.append([problem.text for problem in delivery.complaints])

    complaints = []
    monkeypatch.setattr(Delivery, "run", run_late)
    world = Job(Scenario(lifetime=1000)).next_attempt()
    world.after(5, lambda: Faults(world).strike(Event("remove")))
    world.run()
    assert complaints == [[]]
