"""Share the job's CPUs among the launches that a script runs at the same time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from condor_mpi.model.commands.mpirun_line import MpirunLine
from condor_mpi.model.errors import UsageError
from condor_mpi.model.launch.layout import Layout, plan_layout, usable_cpus
from condor_mpi.model.options import RunOptions
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import plural
from condor_mpi.protocol.messages import Hello


class Demand(NamedTuple):
    """The CPUs that one `mpirun` or `srun` line asks for."""

    alone: Layout  # what the launch gets while nothing else runs
    cpus: Sequence[int]  # how many CPUs it may use on each node
    keeps_shape: bool  # the line says how many ranks are together on a node
    may_share: bool  # it need not wait for free CPUs


def demand_of(line: MpirunLine, job: RunOptions, members: Sequence[Hello]) -> Demand:
    """Work out what a line asks for. It gets the job's own layout, unless it names another."""
    ranks, options = sum(segment.ranks or 0 for segment in line.segments), job
    if (line.nodes or 0) > len(members):
        raise UsageError(f"the job has only {plural(len(members), 'node')}, not {line.nodes}.")
    if ranks or line.per_node or (line.threads and not line.keeps_job_ranks):
        options = job._replace(ranks=ranks or None, ranks_per_node=line.per_node)
    elif line.nodes or line.threads:
        own = plan_layout(_cpus(members, job), job).counts[: line.nodes]
        is_open = not (job.ranks or job.ranks_per_node or job.threads_per_rank)
        options = job._replace(ranks=None if is_open else sum(own), ranks_per_node=None)
    options = options._replace(
        threads_per_rank=line.threads or job.threads_per_rank,
        oversubscribe=job.oversubscribe or line.oversubscribe,
    )
    cpus = _cpus(members, options)
    if job.ranks_per_node and not options.ranks_per_node:  # only a limit, so no node is left idle
        cpus = [min(count, job.ranks_per_node * (options.threads_per_rank or 1)) for count in cpus]
    counts, threads = plan_layout(cpus[: line.nodes], options)
    alone = Layout([*counts, *[0] * (len(cpus) - len(counts))], threads)
    return Demand(alone, cpus, bool(line.per_node or line.nodes), options.oversubscribe)


def _cpus(members: Sequence[Hello], options: RunOptions) -> list[int]:
    return usable_cpus([m.cpus for m in members], [m.requested_cpus for m in members], options)


class Allocation:
    def __init__(self) -> None:
        self._used: Counter[int] = Counter()  # CPUs, by node

    def fit(self, demand: Demand, from_node_0: bool) -> Layout | None:
        """A layout on free CPUs, if there is one. `from_node_0` keeps rank 0 there."""
        counts, threads = demand.alone
        room = [max(0, cpus - self._used[n]) // threads for n, cpus in enumerate(demand.cpus)]
        if all(count <= most for count, most in zip(counts, room)):
            return demand.alone
        wanted = [count for count in counts if count] if demand.keeps_shape else [1] * sum(counts)
        placed = [0] * len(room)
        for node, most in enumerate(room):
            while wanted and placed[node] + wanted[0] <= most:
                placed[node] += wanted.pop(0)
                if demand.keeps_shape:
                    break
        return None if wanted or (from_node_0 and not placed[0]) else Layout(placed, threads)

    def is_in_use(self) -> bool:
        return any(self._used.values())

    def take(self, layout: Layout) -> None:
        self._used.update(_cpus_of(layout))

    def give_back(self, layout: Layout) -> None:
        self._used.subtract(_cpus_of(layout))


def _cpus_of(layout: Layout) -> dict[int, int]:
    return {node: count * layout.threads for node, count in enumerate(layout.counts) if count}
