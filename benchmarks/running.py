"""What condor-mpi costs while the program runs, under Open MPI 4.

    PYTHONPATH=tests python benchmarks/running.py [speed] [idle] [stdout] [--pairs 30]

speed    two ranks in one slot, in turn with a bare mpirun on the same host
idle     the supervisors' CPU time and memory while the ranks wait
stdout   their peak memory while two nodes' ranks print 10 MB, and 1 GB
"""

import argparse
import os
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import zip_longest
from statistics import geometric_mean

from measuring import MPI, Supervisor, bare_mpirun, finish, mean_ratio, show, slots, submit

WORK = {"latency": 10_000, "compute": 1}  # rounds that take a few milliseconds
TURNS = 100


class Turns:
    """The pipes by which one run of `pace.c` is told to work."""

    def __init__(self, pool):
        self.stem = pool.shared_dir() / "turns"
        for name in (0, 1, "times"):
            os.mkfifo(path := f"{self.stem}.{name}")
            os.chmod(path, 0o666)

    def each_time(self):
        with ExitStack() as stack:
            ranks = [stack.enter_context(open(f"{self.stem}.{n}", "wb", 0)) for n in (0, 1)]
            times = stack.enter_context(open(f"{self.stem}.times"))
            for _ in range(TURNS):
                for rank in ranks:
                    rank.write(b".")
                yield float(times.readline().split()[0])


def in_turns(pool, *command):
    """A job's and a bare mpirun's time for the same work, done in short turns.

    The machine's speed changes from second to second, but hardly from one turn to the next.
    """
    ours, bare = Turns(pool), Turns(pool)
    job = pool.submit(pool.workdir(), [*command, ours.stem], nodes=1, cpus=2, mpi=MPI)
    with ThreadPoolExecutor() as background:
        run = background.submit(bare_mpirun, pool, 2, *command, bare.stem, patient=False)
        pairs = list(zip_longest(ours.each_time(), bare.each_time()))
        run.result()
    finish(job)
    return [geometric_mean(times) for times in zip(*pairs)]


def speed(arguments):
    pace = MPI.build("tests/support/programs/pace.c")
    with slots(1, cpus=2) as pool:
        for kind, rounds in WORK.items():
            ours, bare = zip(*(in_turns(pool, pace, kind, rounds) for _ in range(arguments.pairs)))
            print(f"{kind}-bound, our speed as a share of mpirun's: {mean_ratio(bare, ours)}")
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
    parser.add_argument("--pairs", type=int, default=30, help="of speed")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
