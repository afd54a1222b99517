"""The real node 0 with simulated workers: what it costs as they grow to thousands.

    PYTHONPATH=tests python benchmarks/crowded.py [--nodes 256 1024 4096] [--rounds 3]

`tests/crowd.py` says what is real. The CPU time is node 0's own, up to the start of delivery.
"""

import argparse
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from measuring import Supervisor, await_start, record, show, slots
from support.campaigns import crowd


def measure(pool, nodes, launcher):
    job = crowd.submit(pool, pool.workdir(), nodes, launcher)
    await_start(job)
    crowd.contact_of(job)
    with ThreadPoolExecutor() as background:
        peak = background.submit(Supervisor(job, 0).follow_peak)
        seen = crowd.play(job, nodes, launcher)
    result = job.wait()
    assert result.exit_code == (0 if launcher == "none" else 7), result.stderr[-2000:]
    assert seen["Release"] == seen["files"] == nodes - 1, seen
    cpu = record(job, "usage")[-1]["nodes"][0]["supervisor_cpu_seconds"]
    seconds = record(job, "ended")[0]["time"] - record(job, "joined")[1]["time"]
    return {
        "from first join to end, s": seconds,
        "CPU per node, ms": 1000 * cpu / nodes,
        "peak memory, MB": peak.result(),
        "longest command, bytes": seen.get("longest command", 0),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[256, 1024, 4096])
    parser.add_argument("--launchers", nargs="+", default=list(crowd.LAUNCHERS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with slots(1) as pool:
        for launcher in arguments.launchers:
            for nodes in arguments.nodes:
                samples = defaultdict(list)
                for _ in range(arguments.rounds):
                    for name, value in measure(pool, nodes, launcher).items():
                        samples[name].append(value)
                show(f"{launcher}, {nodes} nodes, median of {arguments.rounds}", samples, "", 1)


if __name__ == "__main__":
    main()
