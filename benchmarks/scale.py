"""How a job's cost grows with its nodes, on a real pool under Open MPI 4.

    PYTHONPATH=tests python benchmarks/scale.py [--nodes 16 32 64 128 256] [--rounds 3]

One pool, of the largest size, runs a hello world of each size in turn. Chirp calls are the requests
that the shadow logs for the job, less those for an empty job of that size.
"""

import argparse
import re
from collections import defaultdict

from measuring import MPI, Supervisor, finish, show, slots, submit


def shadow_calls(pool, job):
    log = (pool.hosts["ap"].logs / "ShadowLog").read_text(errors="replace")
    return len(re.findall(rf"\({job.cluster}\.\d+\).*Got request for syscall", log))


def measure(pool, nodes):
    job = submit(pool, nodes, "hello", MPI.build("tests/programs/hello.c"), mpi=MPI)
    job.wait_until(lambda: "Node 0 executing" in (job.home / "log").read_text(), 900)
    peak = Supervisor(job, 0).follow_peak()
    result = finish(job)
    assert result.stdout.count(f" of {nodes} ") == nodes
    finish(empty := submit(pool, nodes, "", executable="/bin/true"))
    calls = shadow_calls(pool, job) - shadow_calls(pool, empty)
    return {
        "slot time, s": result.slot_time,
        "  per node, ms": 1000 * result.slot_time / nodes,
        "chirp calls": calls,
        "  per node": calls / nodes,
        "node 0's peak memory, MB": peak,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[16, 32, 64, 128, 256])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    samples = {nodes: defaultdict(list) for nodes in arguments.nodes}
    logged = "SHADOW_DEBUG = D_SYSCALLS\nMAX_SHADOW_LOG = 0"
    with slots(max(arguments.nodes), config=logged) as pool:
        for _ in range(arguments.rounds):
            for nodes in arguments.nodes:
                for name, value in measure(pool, nodes).items():
                    samples[nodes][name].append(value)
    for nodes, figures in samples.items():
        show(f"{nodes} nodes, median of {arguments.rounds}", figures, "", 1)


if __name__ == "__main__":
    main()
