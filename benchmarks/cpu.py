"""Whose CPU time a hello world is: ours, HTCondor's or the MPI's. Needs `perf`.

    PYTHONPATH=tests python benchmarks/cpu.py [--nodes 16] [--rounds 5] [--python oldest]
    PYTHONPATH=tests python benchmarks/cpu.py --beside least spawned COMMIT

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
from pathlib import Path
from statistics import median

from measuring import hello, mean_of, mean_ratio, record, show, slots, wrapper_of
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


def profile(pool, nodes, cpus=1, wrapper="condor-mpi"):
    """Returns the job, and each owner's milliseconds."""
    with tempfile.NamedTemporaryFile() as data:
        sampling = ["perf", "record", "-q", "-a", "-e", "cpu-clock", "-c", str(10**9 // RATE)]
        with subprocess.Popen([*sampling, "-k", "CLOCK_REALTIME", "-o", data.name]) as perf:
            try:
                job, result = hello(pool, nodes, wrapper=wrapper, cpus=cpus)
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


def others(pool, names):
    def wrapper(name):
        if name == "spawned":
            trial = Path(__file__).with_name("spawned_ranks.py").read_text()
            return wrapper_of(pool, "HEAD", [("condor_mpi/process/children.py", trial)])
        return name if name == "least" else wrapper_of(pool, name)

    return {name: wrapper(name) for name in names}


def per_node(pool, nodes, rounds, names):
    samples, wrappers = defaultdict(list), others(pool, names)
    for _ in range(rounds):
        job, owned = profile(pool, nodes)
        head, *workers = (n["supervisor_cpu_seconds"] for n in record(job, "usage")[-1]["nodes"])
        for owner, time in owned.items():
            samples[owner].append(time / nodes)
        samples["(node 0's supervisor alone)"].append(1000 * head)
        samples["(a worker's supervisor alone)"].append(1000 * median(workers))
        for name, wrapper in wrappers.items():
            samples[name].append(profile(pool, nodes, 1, wrapper)[1]["condor-mpi"] / nodes)
    return samples


def per_rank(few, many, rounds, names):
    samples = defaultdict(list)
    wrappers = {pool: {"condor-mpi": "condor-mpi", **others(pool, names)} for pool in (few, many)}
    for name in ["condor-mpi", *names] * rounds:
        one, more = (
            profile(pool, 2, cpus, wrappers[pool][name])[1]["condor-mpi"]
            for pool, cpus in ((few, 1), (many, 17))
        )
        samples[name].append((more - one) / 32)
    return samples


def report(title, samples, names, digits):
    show(f"{title}, median of {len(samples['condor-mpi'])}", samples, "ms", digits)
    for name in ["condor-mpi", *names] if names else ():
        print(f"  mean of {name}: {mean_of(samples[name])}", flush=True)
    for name in names:
        print(f"  ratio to {name}: {mean_ratio(samples['condor-mpi'], samples[name])}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=16, help="0 to measure only a rank")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--python", choices=["oldest", "newest"], help="not the access point's")
    parser.add_argument("--beside", nargs="+", default=[], help="commits, `least` or `spawned`")
    arguments = parser.parse_args()
    nodes, rounds, names = arguments.nodes, arguments.rounds, arguments.beside
    if nodes:
        with slots(nodes, python=arguments.python) as pool:
            samples = per_node(pool, nodes, rounds, names)
            report(f"CPU time per node, {nodes} nodes", samples, names, 0)
    with slots(2, python=arguments.python) as few, slots(2, 17, arguments.python) as many:
        report("CPU time per rank", per_rank(few, many, rounds, names), names, 1)


if __name__ == "__main__":
    main()
