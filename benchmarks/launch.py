"""Slot time of an MPI hello world, beside openmpiscript and the floor, on one pool in turn.

    PYTHONPATH=tests python benchmarks/launch.py [--nodes 3 16 64] [--rounds 5] [--plot FILE.svg]
    PYTHONPATH=tests python benchmarks/launch.py --least
    PYTHONPATH=tests python benchmarks/launch.py --each-mpi
    PYTHONPATH=tests python benchmarks/launch.py --slurm [--nodes 3]
    PYTHONPATH=tests python benchmarks/launch.py --commits OLD NEW...

Slot time runs from the first node's start to the job's end. The floor is an empty job's slot time
plus a bare mpirun of as many ranks on one host.
"""

import argparse
from collections import defaultdict
from pathlib import Path

from measuring import (
    MPI,
    bare_mpirun,
    finish,
    hello,
    mean_ratio,
    show,
    slots,
    submit,
    timed,
    wrapper_of,
)
from plot import bars
from support import MPIS
from support.batch.slurm import SlurmPool


def empty_job(pool, nodes):
    return finish(submit(pool, nodes, "", executable="/bin/true")).slot_time


def floor(pool, nodes):
    program = MPI.build("tests/support/programs/hello.c")
    return empty_job(pool, nodes) + timed(bare_mpirun, pool, nodes, program)


def compare(pool, nodes, rounds, lines, least):
    samples = defaultdict(list)
    for _ in range(rounds):
        for wrapper in ("openmpiscript", "condor-mpi", *["least"] * least):
            samples[wrapper].append(hello(pool, nodes, wrapper=wrapper, **lines)[1].slot_time)
        samples["floor"].append(floor(pool, nodes))
    show(f"{nodes} nodes, median of {rounds}", samples)
    for other in sorted(samples.keys() - {"condor-mpi"}):
        print(f"  ratio to {other}: {mean_ratio(samples['condor-mpi'], samples[other])}")
    return samples


def compare_commits(pool, nodes, rounds, commits):
    """Each commit's own wrapper, in an order that rotates from round to round."""
    wrappers = {commit: wrapper_of(pool, commit) for commit in commits}
    samples = defaultdict(list)
    for turn in (number % len(commits) for number in range(rounds)):
        for commit in (*commits[turn:], *commits[:turn]):
            samples[commit].append(hello(pool, nodes, wrapper=wrappers[commit])[1].slot_time)
    first = samples[commits[0]]
    print(f"{nodes} nodes, {rounds} rounds: the mean ratio and its 95% confidence interval")
    for name in commits[1:]:
        print(f"  {name}: {mean_ratio(samples[name], first)}", flush=True)


def each_mpi(rounds):
    samples = defaultdict(list)
    with slots(3) as pool:
        for _ in range(rounds):
            for name, mpi in MPIS.items():
                program = mpi.build("tests/support/programs/hello.c")
                samples[name].append(hello(pool, 3, mpi)[1].slot_time)
                samples[f"{name}, bare"].append(timed(bare_mpirun, pool, 3, program, mpi=mpi))
    show(f"3 nodes, median of {rounds}", samples)


def beside_slurm(nodes, rounds):
    mpi, samples = MPIS["debian-mpich"], defaultdict(list)
    srun = (
        "srun",
        "--mpi=pmi2",
        "--chdir=/",
        "--distribution=cyclic",
        "-N",
        min(nodes, 4),
        "-n",
        nodes,
    )
    program = mpi.build("tests/support/programs/hello.c")

    def under_slurm():
        assert pool.as_user(*srun, program).stdout.count(f" of {nodes} ") == nodes

    with slots(nodes, kind=SlurmPool) as pool:
        for _ in range(rounds):
            samples["condor-mpi"].append(hello(pool, nodes, mpi)[1].slot_time)
            samples["an empty job"].append(empty_job(pool, nodes))
            samples["srun"].append(timed(under_slurm))
    show(f"{nodes} nodes, median of {rounds}", samples)
    print(f"  ratio to srun: {mean_ratio(samples['condor-mpi'], samples['srun'])}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[3, 16, 64])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--hosts", type=int, default=4)
    parser.add_argument("--wait-for-all", action="store_true", help="that shutdown policy")
    parser.add_argument("--least", action="store_true", help="also run least_wrapper.py")
    parser.add_argument("--slurm", action="store_true", help="beside srun, under Debian's MPICH")
    parser.add_argument("--each-mpi", action="store_true", help="three nodes under every MPI")
    parser.add_argument("--commits", nargs="+", help="compare these with the first of them")
    parser.add_argument("--python", choices=["oldest", "newest"], help="not the access point's")
    parser.add_argument("--plot", type=Path, help="draw the result")
    arguments = parser.parse_args()
    if arguments.each_mpi:
        each_mpi(arguments.rounds)
        return
    if arguments.slurm:
        for nodes in arguments.nodes:
            beside_slurm(nodes, arguments.rounds)
        return
    groups = {}
    lines = {"+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'} if arguments.wait_for_all else {}
    for nodes in arguments.nodes:
        with slots(nodes, python=arguments.python, hosts=arguments.hosts) as pool:
            if arguments.commits:
                compare_commits(pool, nodes, arguments.rounds, arguments.commits)
            else:
                groups[f"{nodes} nodes"] = compare(
                    pool, nodes, arguments.rounds, lines, arguments.least
                )
    if arguments.plot:
        title = f"Slot time of an MPI hello world: median and range of {arguments.rounds} runs"
        arguments.plot.write_text(bars(title, groups))


if __name__ == "__main__":
    main()
