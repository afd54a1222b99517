"""How long a user waits for arrays, `stacks` and a shell's echo, on a test pool. Needs root.

PYTHONPATH=tests .venv/bin/python benchmarks/studies.py

Beside each figure stands the time of `condor-mpi --version`, as a measure of the machine's speed.
"""

import random
import subprocess
import time
from contextlib import closing
from statistics import median

from measuring import timed
from support import MPIS, Pool
from support.jobs.debugging import Terminal, start_waiting, submit, with_debuggers
from support.kernel import equal_cpu_shares
from support.software.conda import debuggers
from support.software.product import VENV

ROUNDS = 5


def show(pool, title, times):
    unit = median(timed(lambda: pool.cli("--version")) for _ in range(ROUNDS))
    print(f"{title}: {median(times):.3f} s, at most {max(times):.3f} s (--version: {unit:.2f} s)")


def arrays(pool):
    def one():
        words, job_dir = ("--array", "1-1000", "-N", 2, "cat", "in", "{}"), pool.workdir()
        (job_dir / "in").touch()
        seconds = timed(lambda: pool.cli("submit", *words, cwd=job_dir))
        pool.reset()
        return seconds

    show(pool, "submit 1,000 tasks", [one() for _ in range(ROUNDS)])


def echo(pool):
    job, _ = start_waiting(pool, pool.workdir())
    with closing(Terminal(pool, "condor-mpi", "shell", job.id, "--node", 1)) as terminal:
        terminal.expect(r"\$ ")

        def one(pause):
            time.sleep(pause)
            return timed(lambda: (terminal.type("x"), terminal.expect("x")))

        show(pool, "echo a key", [one(random.uniform(0.05, 0.2)) for _ in range(60)])
        show(pool, "echo a key after a pause", [one(random.uniform(11, 12)) for _ in range(3)])
    pool.reset()


def hung_job(pool, source, wanted):
    mpi = MPIS["debian-openmpi"]
    words = *with_debuggers(pool, "eu-stack"), mpi.build(source)
    job = submit(pool, pool.workdir(), "-N", 8, "-c", 8, *words, mpi=mpi)
    job.wait_until(lambda: wanted in pool.cli("stacks", job.id, check=False).stdout, 600)
    return job


def stacks_of_sleeping_ranks(pool):
    job = hung_job(pool, "tests/support/programs/asleep.c", "ranks 0-63 in pause")
    times = [timed(lambda: pool.cli("stacks", job.id)) for _ in range(ROUNDS)]
    show(pool, "stacks of 64 ranks that sleep", times)
    pool.reset()


def least_for_stacks(pool):
    """What any `stacks` on HTCondor's bindings and eu-stack needs, without reaching a node."""
    query = "import htcondor2; htcondor2.Schedd().query()"
    each = f"for p in $(pgrep -x deadlock); do setsid -w {debuggers()}/eu-stack -1ims -p $p & done"
    hosts = [pool.command(host, "sh", "-c", f"{each}; wait") for host in pool.execute_hosts]

    def one():
        pool.as_user(VENV / "bin/python3", "-c", query)
        for running in [subprocess.Popen(host, stdout=subprocess.DEVNULL) for host in hosts]:
            running.wait()

    return [timed(one) for _ in range(ROUNDS)]


def stacks_of_spinning_ranks(pool):
    """Ranks that wait in an MPI spin. All hosts share this machine's CPUs, in one of two ways."""
    job = hung_job(pool, "examples/deadlock/deadlock.c", "ranks 0-62 in MPI_Barrier")

    def times():
        return [timed(lambda: pool.cli("stacks", job.id)) for _ in range(ROUNDS)]

    with equal_cpu_shares(pool):
        show(pool, "stacks of 64 ranks that spin, with a share for each host", times())
    show(pool, "the same with a share for each process", times())
    show(pool, "only a query to the schedd and 64 eu-stacks, in that case", least_for_stacks(pool))


if __name__ == "__main__":
    with Pool(hosts=4, slots=2, cpus=8, pythons={}) as pool:
        for measure in (arrays, echo, stacks_of_sleeping_ranks, stacks_of_spinning_ranks):
            measure(pool)
