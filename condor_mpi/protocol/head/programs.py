"""Work out which programs the job runs, and on which nodes.

A *queue block* is one `queue` statement of a submit file, with the settings that come before it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

from condor_mpi.model.commands import blocks
from condor_mpi.model.commands.parts import for_all, split_parts
from condor_mpi.model.launch.layout import Layout, plan_layout, usable_cpus
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.messages import Hello, Program


class Programs(NamedTuple):
    layout: Layout
    all: Sequence[Program]  # in the order of their ranks
    members: Sequence[Hello] = ()  # each with the CPUs that its own queue block has asked for
    room: Sequence[int] = ()  # how many ranks each node could run
    order: Sequence[int] = ()  # the nodes, in the order in which ranks fill them

    def by_node(self) -> dict[int, list[str]]:
        """The programs that each node must have."""
        names = [program.argv[0] for program in self.all for _ in range(program.ranks)]
        counts = [self.layout.counts[node] for node in self.order]
        return {
            node: list(dict.fromkeys(names[end - count : end]))
            for node, count, end in zip(self.order, counts, accumulate(counts))
        }


def plan_programs(attempt: Attempt) -> Programs:
    """Lay out the ranks and their programs. Raises UsageError if the job's request is unclear."""
    facts, parts = attempt.facts, split_parts(attempt.options, attempt.facts.command)
    options = for_all(attempt.options, parts)
    members = [member for _, member in sorted(attempt.nodes.members.items())]
    order, of_nodes = list(range(len(members))), []
    if facts.blocks:
        of_nodes = blocks.blocks_of_nodes(facts.blocks, [member.block for member in members])
        members = [
            m._replace(requested_cpus=facts.blocks[b].cpus) for m, b in zip(members, of_nodes)
        ]
    cpus = usable_cpus([m.cpus for m in members], [m.requested_cpus for m in members], options)
    layout = plan_layout(cpus, options)
    if options.mpmd:
        order.sort(key=of_nodes.__getitem__)
        programs = list(_of_blocks(facts.blocks, of_nodes, layout))
    else:
        blocks.refuse_sweep(facts.blocks)
        programs = [Program(p.argv, p.ranks or layout.size, p.environment) for p in parts]
    return Programs(layout, programs, members, [count // layout.threads for count in cpus], order)


def _of_blocks(
    queued: Sequence[blocks.Block], of_nodes: Sequence[int], layout: Layout
) -> Iterator[Program]:
    for number, argv in enumerate(blocks.own_commands(queued, of_nodes)):
        ranks = sum(count for count, block in zip(layout.counts, of_nodes) if block == number)
        first, own = queued[0].environment, queued[number].environment
        # Node 0 has the first block's variables, whichever block it belongs to.
        yield Program(argv, ranks, {name: v for name, v in own.items() if first.get(name) != v})
