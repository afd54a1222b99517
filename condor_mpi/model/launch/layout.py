"""How many ranks run on which node, and how the MPI's launcher is told so."""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.model.errors import UsageError
from condor_mpi.model.options import RunOptions
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import plural, some


class Layout(NamedTuple):
    """Ranks fill the nodes in order: node 0 has the first `counts[0]`, and so on."""

    counts: Sequence[int]
    threads: int

    @property
    def size(self) -> int:
        return sum(self.counts)

    def describe(self) -> str:
        even = len(set(self.counts)) == 1
        return (
            f"{plural(self.size, 'rank')} on {plural(len(self.counts), 'node')} "
            f"({self.counts[0] if even else some(self.counts)} per node), "
            f"{plural(self.threads, 'thread')} each"
        )


class Host(NamedTuple):
    node: int
    ranks: int
    room: int  # how many processes fit: the ranks, and those that are spawned later


class LauncherArguments(NamedTuple):
    """What an adapter in `mpi/` needs to write the launcher's command line."""

    hosts: Sequence[Host]  # in the order in which ranks fill them
    programs: Sequence[int]  # ranks of each program, as in `mpirun -n 1 a : -n 3 b`
    interfaces: Sequence[str]  # the network interfaces of all nodes
    extra: Sequence[str]
    may_spawn: bool = False
    # Node 0 fills these in. The launcher runs `agent` as its ssh, and `shim` as the program.
    agent: str = ""
    hostfile: str = ""
    shim: Sequence[str] = ()

    @property
    def room(self) -> int:
        return sum(host.room for host in self.hosts)

    def slots(self) -> list[tuple[int, int]]:
        """Pairs of a node and a count: first for the ranks, and then for spawned processes."""
        counts = [(host.node, host.ranks) for host in self.hosts]
        counts += ((host.node, host.room - host.ranks) for host in self.hosts)
        return [(node, count) for node, count in counts if count]

    def segments(self, *options: str) -> list[str]:
        """The launcher's words for all programs, with `:` between them.

        Each program gets `options`. The last option must take a working directory, and gets `/`.
        """
        words: list[str] = []
        for ranks in self.programs:
            words += [":", *options, "/", "-n", str(ranks), *self.shim]
        return words[1:]


def usable_cpus(slots: Sequence[int], requested: Sequence[int], options: RunOptions) -> list[int]:
    """How many CPUs of each slot the job uses, given how many it has and has `requested`.

    HTCondor may give a job larger slots than it has asked for, and other sizes next time. So the
    extra CPUs are used only for ranks and threads that the options demand.
    """
    threads = options.threads_per_rank or 1
    least = (options.ranks_per_node or 1) * threads
    cpus = [min(slot, max(asked or slot, least)) for slot, asked in zip(slots, requested)]
    fits = sum(count // threads for count in cpus) >= (options.ranks or 0)
    return cpus if fits else list(slots)


def plan_layout(cpus: Sequence[int], options: RunOptions) -> Layout:
    """Place ranks on nodes with these numbers of CPUs. A UsageError shows what does not fit."""
    threads = options.threads_per_rank or 1
    per_node = 1 if options.per_node else options.ranks_per_node
    needed = (per_node or 1) * threads
    if options.oversubscribe:  # every CPU counts as often as it takes
        times = max(-(-needed // min(cpus)), 1)
        while sum(count * times // threads for count in cpus) < (options.ranks or 0):
            times += 1
        cpus = [count * times for count in cpus]
    if needed > min(cpus):
        raise UsageError(
            f"the layout does not fit: {plural(per_node or 1, 'rank')} per node x "
            f"{plural(threads, 'thread')} = {needed} CPUs, but node {cpus.index(min(cpus))} has "
            f"{min(cpus)}.",
            next_step=f"ask for {needed} CPUs per node, or for fewer ranks or threads.",
        )
    room = [per_node or count // threads for count in cpus]
    # A copy of a --per-node program keeps its slot's thread count.
    reported = options.threads_per_rank or (min(cpus) if options.per_node else 1)
    if options.ranks is None:
        return Layout(room, reported)
    if options.ranks > sum(room):
        raise UsageError(
            f"the layout does not fit: {plural(options.ranks, 'rank')} of "
            f"{plural(threads, 'thread')} each, but the nodes have room for "
            f"{some(room).replace(',', ' +')} = {sum(room)}"
            f"{' with --ranks-per-node' if per_node else ''}.",
            next_step="ask for more nodes or CPUs, or for fewer ranks"
            f"{'' if options.oversubscribe else ', or pass --oversubscribe'}.",
        )
    return Layout(_spread(options.ranks, room, evenly=not per_node), reported)


def _spread(ranks: int, room: Sequence[int], evenly: bool) -> list[int]:
    counts = [0] * len(room)
    while ranks:
        for node, most in enumerate(room):
            more = min(1 if evenly else most, most - counts[node], ranks)
            counts[node] += more
            ranks -= more
    return counts
