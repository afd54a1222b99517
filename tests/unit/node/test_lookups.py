"""A program is looked up once, and yet each rank gets its own command."""

import random
from types import SimpleNamespace

import pytest
from support.loops import turn_until

from condor_mpi.model.launch.limits import Limits
from condor_mpi.model.options import RunOptions
from condor_mpi.node.loop import Loop
from condor_mpi.node.prepare.lookups import Lookups
from condor_mpi.node.prepare.rank_commands import RankCommands
from condor_mpi.node.scratch import Scratch
from condor_mpi.protocol.messages import Program, Start

PROGRAMS = [Program(["cat"], 4, {"A": "1"}, stdin="in"), Program(["sh"], 4, {}, cwd="below")]
START = Start(1, list(range(8)), 1, PROGRAMS, "", "", "", 0, route_mpi_io=True)


@pytest.fixture
def commands(tmp_path):
    site = SimpleNamespace(workdir=str(tmp_path), node=0, nodes=1, transferred=(), cpus=8)
    node = SimpleNamespace(site=site, scratch=Scratch(str(tmp_path)), limits=Limits())
    node.options, node.chosen_variables = RunOptions(gpu_per_rank=True), ()
    node.environment = {"PATH": "/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": "5,6,7"}
    yield RankCommands(node, 1)
    node.scratch.remove()


@pytest.mark.parametrize("seed", range(5))
def test_in_any_order_each_rank_gets_what_its_own_lookup_would(commands, seed):
    def given(rank):
        return {"PMI_RANK": str(rank)}, {"PORT": str(1000 + rank)}

    def alone(rank):
        environment = commands.environment(START, rank, None, *given(rank))
        return commands.command(START, rank, None, environment, "")

    def find(rank):
        found[rank] = (yield from lookups.find(START, rank, *given(rank))).command

    expected, found, looked_up = {rank: alone(rank) for rank in START.ranks}, {}, []
    loop, command = Loop(), commands.command
    commands.command = lambda *words: looked_up.append(words[1]) or command(*words)
    lookups, order = (
        Lookups(loop, commands, None, "", True),
        random.Random(seed).sample(range(8), 8),
    )
    for rank in order:
        loop.tasks.start(find(rank))
    turn_until(loop, lambda: len(found) == 8)
    assert found == expected
    assert [rank for rank in range(8) if found[rank].stdin] == [0]
    earliest = (next(rank for rank in order if rank // 4 == program) for program in (0, 1))
    assert sorted(looked_up) == sorted({0, 4, *earliest})
