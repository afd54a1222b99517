"""How ranks, nodes and attempts may end."""

import signal

from condor_mpi.model.launch.installation import MPICH, MVAPICH
from condor_mpi.model.outcome import LIMIT, exit_code_of
from condor_mpi.protocol import requests
from support.simulation.access_point import EARLIER_RESULT
from support.simulation.agenda import require
from support.simulation.scenario import AGAIN

_OVERTAKEN = 0.3  # two failures closer than the delays on the link can be seen in either order
_LONGEST_DELAY = 0.1
_TO_JUDGE = 1.0  # from a failure until the head has settled on it
_GRACE_WITHIN = {30: 22.5, 10: 6.5}  # by KILLING_TIMEOUT


def program_starts(world):
    running = any(node.processes.busy(requests.EVERY_LAUNCH) for node in world.nodes)
    require(not running, "the program was started again while ranks still ran")


def rank_killed(world, rank):
    grace, owner = world.options.grace, world.owner
    if owner.grace is not None:
        only_the_stop = rank.signalled_at > owner.stopped_at + 0.2 and not world.faults
        grace = owner.grace if only_the_stop else min(grace, owner.grace)
    if any(node.signalled_at is not None for node in world.nodes):
        grace = min(grace, _GRACE_WITHIN[world.scenario.killing_timeout])
    require(world.time - rank.signalled_at > grace - 0.01, "a short grace")


def node_left(world, node):
    require(not node.processes.busy(requests.EVERY_LAUNCH), "a node left while its ranks ran")
    require(world.faults or not node.processes.stray, "a node left a process behind")
    late = node.signalled_at is not None and world.time - node.signalled_at
    require(late < world.scenario.killing_timeout, "HTCondor would have killed the node")
    if node.exit_code == 0 and not (node.number or world.scenario.is_group):  # that one runs again
        require(0 not in world.head.protocol.attempt.signals, "success after a stop signal")
    if not node.number and not world.faults:
        require(all(each.gone for each in world.nodes), "node 0 was not the last")


def undelivered(world, nodes=None, or_staged=False):
    """Which of the files that this attempt wrote are not in the job's directory."""
    return [
        name
        for node in nodes or world.nodes
        for name, file in node.directory.new().items()
        if not world.job.access_point.holds(name, file.text, or_staged)
    ]


def _last_run(world):
    launch = max((rank.launch for rank in world.ranks if rank.main), default=0)
    return [rank for rank in world.ranks if rank.launch == launch]


def check(world):
    first, stored = world.nodes[0], world.job.access_point
    computing = world.job.attempts[world.restart_rules.computed_in - 1]
    if world.scenario.earlier_result:
        require(EARLIER_RESULT in stored.files.values(), "an earlier result was destroyed")
        untouched = stored.files["f0"] == EARLIER_RESULT
        require(untouched or stored.lines("final"), "an unfinished attempt replaced a file")
    if world.exit_code == 0:
        ranks, scenario = _last_run(computing), world.scenario
        size = 1 if world.options.script else scenario.cpus * scenario.nodes
        require(len(ranks) == size, "success without running")
        require(all(r.status == 0 and r.signalled_at is None for r in ranks), "false 0")
        require(not undelivered(computing), "success with output missing")
    elif world.exit_code is not None and not first.alone:
        require(world.said, "a failure that does not say why")
        if world.owner.stopped_at is not None:
            require(world.exit_code == 143, "a stopped job did not end with 143")
    if not world.faults and world.ranks:
        lost = undelivered(world, or_staged=not stored.lines("final", world.number))
        require(not lost, "work was lost")
        spoiled = any("may be unfinished" in text for text in world.said)
        require(stored.lines("final", world.number) or spoiled, "a restart would compute again")
        _check_cause(world)


def _check_cause(world):
    failures = sorted(
        (rank.ended_at, rank.status)
        for rank in _last_run(world)
        if rank.status and rank.signalled_at is None
    )
    # Under these MPIs a crash gives way to any exit that is reported within 0.3 s of its report.
    gives_way = (
        world.scenario.family in (MPICH, MVAPICH)
        and failures[:1]
        and (failures[0][1] == -signal.SIGSEGV)
    )
    window = _OVERTAKEN + _LONGEST_DELAY * bool(gives_way)
    first = [exit_code_of(s) for when, s in failures if when < failures[0][0] + window]
    interrupted = world.outcome.kind == LIMIT or world.owner.stopped_at is not None
    if AGAIN in first:  # it is started again, unless it has left nothing to go on from
        first = [code for code in first if code != AGAIN] + [125]
    elif failures and world.decided_at > failures[0][0] + _TO_JUDGE:
        interrupted = False
    require(interrupted or world.exit_code in (first or [0]), "not the first failure")
