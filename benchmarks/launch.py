"""Slot time of an MPI hello world, beside openmpiscript and the floor, on one pool in turn.

    PYTHONPATH=tests python benchmarks/launch.py [--nodes 3 16 64] [--rounds 5]
    PYTHONPATH=tests python benchmarks/launch.py --each-mpi

Slot time runs from the first node's start to the job's end. The floor is an empty job's slot time
plus a bare mpirun of as many ranks on one host.
"""

import argparse
import json
import shutil
import time
from collections import defaultdict
from statistics import median

from harness import MPIS, Pool, openmpiscript

MPI = openmpiscript.MPI
# Ranks that outnumber the cores must not spin, under any launcher.
PATIENT = "OMPI_MCA_mpi_yield_when_idle=1"


def slot_time(pool, nodes, arguments, hello=None, **lines):
    home = pool.workdir()
    if hello:
        shutil.copy(hello, home)
        lines["transfer_input_files"] = "hello"
    job = pool.submit(home, arguments, nodes=nodes, spread=False, environment=PATIENT, **lines)
    result = job.wait(900)
    ranks = nodes if hello else 0
    assert (result.exit_code, result.stdout.count(f" of {nodes} ")) == (0, ranks), job.describe()
    return result.slot_time, home / ".condor-mpi" / job.id / "events.jsonl"


def bare_mpirun(pool, ranks, hello):
    began = time.monotonic()
    command = (
        f"{MPI.prefix}/bin/mpirun",
        "--oversubscribe",
        "--bind-to",
        "none",
        "-n",
        ranks,
        hello,
    )
    no_ssh = "OMPI_MCA_plm_rsh_agent=false"  # it looks for one even on a single host
    pool.on("ep1", "env", PATIENT, no_ssh, *command, user="nobody", timeout=900)
    return time.monotonic() - began


def from_record(events):
    lines = [json.loads(line) for line in events.read_text().splitlines() if line]
    nodes = [line for line in lines if line["event"] == "usage"][-1]["nodes"]
    phases = {line["phase"]: line["time"] for line in lines if line["event"] == "phase"}
    times = [*phases.values(), lines[-1]["time"]]
    return {
        "own CPU, node 0": nodes[0]["supervisor_cpu_seconds"],
        "own CPU, worker": median(node["supervisor_cpu_seconds"] for node in nodes[1:]),
        **{f"  {name}": end - start for name, start, end in zip(phases, times, times[1:])},
    }


def show(title, samples):
    print(title)
    for name, values in samples.items():
        print(f"  {name:<18}{median(values):7.3f} s  ({min(values):.3f} to {max(values):.3f})")


def compare(pool, nodes, rounds, alone):
    hello, samples = MPI.build("tests/programs/hello.c"), defaultdict(list)
    for _ in range(rounds):
        seconds, events = slot_time(pool, nodes, "hello", hello, mpi=MPI)
        figures = {"condor-mpi": seconds, **from_record(events)}
        if not alone:
            theirs = slot_time(pool, nodes, "hello", hello, executable=openmpiscript.script())[0]
            empty = slot_time(pool, nodes, "", executable="/bin/true")[0]
            figures.update(openmpiscript=theirs, floor=empty + bare_mpirun(pool, nodes, hello))
        for name, value in figures.items():
            samples[name].append(value)
    show(f"{nodes} nodes, median of {rounds}", samples)
    for other in () if alone else ("openmpiscript", "floor"):
        print(f"  ratio to {other}: {median(samples['condor-mpi']) / median(samples[other]):.2f}")


def each_mpi(rounds):
    samples = defaultdict(list)
    with Pool(3, cpus=1, slots=1, pythons={}) as pool:
        for _ in range(rounds):
            for name, mpi in MPIS.items():
                hello = mpi.build("tests/programs/hello.c")
                samples[name].append(slot_time(pool, 3, "hello", hello, mpi=mpi)[0])
    show(f"3 nodes, median of {rounds}", samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[3, 16, 64])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="measure only condor-mpi")
    parser.add_argument("--each-mpi", action="store_true", help="three nodes under every MPI")
    parser.add_argument("--other-python", action="store_true", help="3.9 on the nodes")
    arguments = parser.parse_args()
    if arguments.each_mpi:
        each_mpi(arguments.rounds)
        return
    for nodes in arguments.nodes:
        hosts = min(nodes, 4)
        pythons = {f"ep{n + 1}": "oldest" for n in range(hosts) if arguments.other_python}
        options = {"pythons": pythons, "config": openmpiscript.pool_config()}
        with Pool(hosts, cpus=1, slots=-(-nodes // hosts), **options) as pool:
            compare(pool, nodes, arguments.rounds, arguments.alone)


if __name__ == "__main__":
    main()
