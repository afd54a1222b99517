"""What condor-mpi costs while the program runs, under Open MPI 4.

    PYTHONPATH=tests python benchmarks/running.py [speed] [idle] [stdout] [--pairs 21]

speed    two ranks in one slot, in turn with a bare mpirun on the same host
idle     the supervisors' CPU time and memory while the ranks wait
stdout   their peak memory while two nodes' ranks print 10 MB, and 1 GB
"""

import argparse
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from measuring import MPI, Supervisor, bare_mpirun, finish, show, slots, submit

WORK = {"latency": 2_000_000, "compute": 100}  # rounds that take about 1 s


def speed(arguments):
    pace = MPI.build("tests/support/programs/pace.c")
    with slots(1, cpus=2) as pool:
        for kind, rounds in WORK.items():
            samples = defaultdict(list)
            for _ in range(arguments.pairs):
                job = pool.submit(pool.workdir(), [pace, kind, rounds], nodes=1, cpus=2, mpi=MPI)
                samples["condor-mpi"].append(float(finish(job).stdout.split()[0]))
                bare = bare_mpirun(pool, 2, pace, kind, rounds, patient=False)
                samples["bare mpirun"].append(float(bare.split()[0]))
            show(f"{kind}-bound, median of {arguments.pairs}", samples)
            ratios = [bare / ours for ours, bare in zip(*samples.values())]
            show("  our speed, pair by pair", {"of mpirun's": ratios}, "", 3)
        words, samples = [pace, "latency", 100_000], defaultdict(list)
        for _ in range(3):
            for name, options in (("as it is", []), ("over TCP", ["-x", "OMPI_MCA_btl=self,tcp"])):
                job = pool.submit(pool.workdir(), words, nodes=1, cpus=2, mpi=MPI, options=options)
                samples[name].append(float(finish(job).stdout.split()[0]) * 10)
        show("one reduction within a slot, median of 3", samples, "us")


def idle(arguments):
    with slots(3) as pool:
        gate = pool.shared_dir()
        job = submit(pool, 3, f"gated {gate}", MPI.build("tests/support/programs/gated.c"), mpi=MPI)
        job.wait_until(lambda: len(list(gate.glob("ready.*"))) == 3)
        nodes = {f"node {node}": Supervisor(job, node) for node in range(3)}
        time.sleep(10)  # the first look at the ranks loads psutil
        shares = defaultdict(list)
        for _ in range(arguments.rounds):
            before = {name: node.cpu_seconds() for name, node in nodes.items()}
            time.sleep(20)
            for name, node in nodes.items():
                shares[name].append(100 * (node.cpu_seconds() - before[name]) / 20)
        show(f"share of a CPU, median of {arguments.rounds} spans of 20 s", shares, "%", 3)
        show("peak memory", {name: [node.peak_megabytes()] for name, node in nodes.items()}, "MB")
        (gate / "go").touch()
        finish(job)


def stdout(arguments):
    with slots(2) as pool, ThreadPoolExecutor() as background:
        for size in (10**7, 10**9):
            gate = pool.shared_dir()
            wait = f"until [ -e {gate}/go ]; do sleep 0.1; done"
            words = ["sh", "-c", f"{wait}; yes {'x' * 99} | head -c {size // 2}"]
            job = submit(pool, 2, words, mpi=MPI)
            peaks = [background.submit(Supervisor(job, node).follow_peak) for node in range(2)]
            (gate / "go").touch()
            result = finish(job)
            assert len(result.stdout_bytes) == size
            samples = {f"node {node}": [peak.result()] for node, peak in enumerate(peaks)}
            show(f"peak memory for {size // 10**6} MB, in {result.slot_time:.1f} s", samples, "MB")


def main():
    parts = {part.__name__: part for part in (speed, idle, stdout)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=3, help="of idle")
    parser.add_argument("--pairs", type=int, default=21, help="of speed")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
