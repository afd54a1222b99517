"""How a job's cost grows with its nodes, on a real pool under Open MPI 4.

    PYTHONPATH=tests python benchmarks/scale.py [--nodes 16 32 64 128 256] [--rounds 3]

One pool, of the largest size, runs a hello world of each size in turn. Chirp calls are the requests
that the shadow logs for the job, less those for an empty job of that size.

A rank in MPI_Init wakes every 0.1 ms. Hundreds of those on a few cores starve the launcher, under
any wrapper, so the kernel is allowed to let them sleep longer. `--slack 0` leaves them as they are.
"""

import argparse
import re
from collections import defaultdict

from measuring import MPI, Supervisor, await_start, finish, record, show, slots, submit
from support.jobs import events


def shadow_calls(pool, job):
    log = (pool.hosts["ap"].logs / "ShadowLog").read_text(errors="replace")
    return len(re.findall(rf"\({job.cluster}\.\d+\).*Got request for syscall", log))


def measure(pool, nodes, slack):
    words = ["sh", "-c", f"echo {slack * 10**6} >/proc/self/timerslack_ns; exec ./hello"]
    job = submit(pool, nodes, words, MPI.build("tests/support/programs/hello.c"), mpi=MPI)
    await_start(job)
    peak = Supervisor(job, 0).follow_peak()
    result = finish(job)
    assert result.stdout.count(f" of {nodes} ") == nodes
    finish(empty := submit(pool, nodes, "", executable="/bin/true"))
    calls = shadow_calls(pool, job) - shadow_calls(pool, empty)
    launched = next(one for one in record(job, "phase") if one["phase"] == "running")["time"]
    return {
        "slot time, s": result.slot_time,
        "  per node, ms": 1000 * result.slot_time / nodes,
        "until the launcher starts, s": launched - job.events(events.NODE_STARTED)[0].time,
        "chirp calls": calls,
        "  per node": calls / nodes,
        "node 0's peak memory, MB": peak,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[16, 32, 64, 128, 256])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--slack", type=int, default=20, metavar="MS")
    arguments = parser.parse_args()
    samples = {nodes: defaultdict(list) for nodes in arguments.nodes}
    logged = "SHADOW_DEBUG = D_SYSCALLS\nMAX_SHADOW_LOG = 0"
    with slots(max(arguments.nodes), config=logged) as pool:
        for _ in range(arguments.rounds):
            for nodes in arguments.nodes:
                for name, value in measure(pool, nodes, arguments.slack).items():
                    samples[nodes][name].append(value)
    for nodes, figures in samples.items():
        show(f"{nodes} nodes, median of {arguments.rounds}", figures, "", 1)


if __name__ == "__main__":
    main()
