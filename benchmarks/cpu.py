"""Whose CPU time a hello world is: ours, HTCondor's or the MPI's. Needs `perf`.

    PYTHONPATH=tests python benchmarks/cpu.py [--nodes 16] [--rounds 5] [--python oldest]
    PYTHONPATH=tests python benchmarks/cpu.py --least

The whole machine is sampled during the job's slot time, and each sample goes to the program that
was running. Ours is every Python and shell on the nodes. The cost of a rank is the difference
between jobs of two nodes with 1 and with 17 ranks on each.
"""

import argparse
import re
import signal
import subprocess
import tempfile
from collections import Counter, defaultdict
from statistics import median

from measuring import hello, record, show, slots
from support.jobs import events

RATE = 1000
OWNERS = {
    "condor-mpi": r"python3(\.\d+)?|sh|od|wrapper|condor-mpi-agen|least_wrapper.*|agent",
    "HTCondor, nodes": r"condor_(start|procd).*|rm",
    "HTCondor, access point": r"condor_.*",
    "MPI, launcher and daemons": r"mpirun|orte.*",
    "MPI, ranks": r"hello",
    "idle": r"swapper",
    "kernel and harness": r".*",
}


def profile(pool, nodes, cpus=1, least=False):
    """Returns the job, and each owner's milliseconds."""
    with tempfile.NamedTemporaryFile() as data:
        sampling = ["perf", "record", "-q", "-a", "-e", "cpu-clock", "-c", str(10**9 // RATE)]
        with subprocess.Popen([*sampling, "-k", "CLOCK_REALTIME", "-o", data.name]) as perf:
            try:
                job, result = hello(pool, nodes, cpus=cpus, least=least)
            finally:
                perf.send_signal(signal.SIGINT)
        script = ["perf", "script", "-i", data.name, "-F", "comm,time"]
        lines = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    began = job.events(events.NODE_STARTED)[0].time
    programs = Counter(
        program
        for program, when in re.findall(r"(?m)^ *(.+?) +([\d.]+): *$", lines)
        if 0 <= float(when) - began <= result.slot_time
    )
    owned = dict.fromkeys(OWNERS, 0)
    for program, samples in programs.items():
        owner = next(owner for owner, names in OWNERS.items() if re.fullmatch(names, program))
        owned[owner] += 1000 * samples / RATE
    return job, owned


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--python", choices=["oldest", "newest"], help="not the access point's")
    parser.add_argument("--least", action="store_true", help="also run least_wrapper.py")
    arguments = parser.parse_args()
    nodes, rounds, samples = arguments.nodes, range(arguments.rounds), defaultdict(list)
    with slots(nodes, python=arguments.python) as pool:
        for _ in rounds:
            job, owned = profile(pool, nodes)
            head, *workers = (
                node["supervisor_cpu_seconds"] for node in record(job, "usage")[-1]["nodes"]
            )
            for owner, time in owned.items():
                samples[owner].append(time / nodes)
            samples["(node 0's supervisor alone)"].append(1000 * head)
            samples["(a worker's supervisor alone)"].append(1000 * median(workers))
            if arguments.least:
                least = profile(pool, nodes, least=True)[1]["condor-mpi"]
                samples["(the least wrapper)"].append(least / nodes)
    show(f"CPU time per node, {nodes} nodes, median of {len(rounds)}", samples, "ms", 0)
    slopes = {name: [] for name in ("condor-mpi", "the least wrapper")[: 1 + arguments.least]}
    with slots(2, python=arguments.python) as few, slots(2, 17, arguments.python) as many:
        for _ in rounds:
            for least, found in zip((False, True), slopes.values()):
                one, more = profile(few, 2, 1, least)[1], profile(many, 2, 17, least)[1]
                found.append((more["condor-mpi"] - one["condor-mpi"]) / 32)
    show(f"CPU time per rank, median of {len(rounds)}", slopes, "ms", 1)


if __name__ == "__main__":
    main()
