"""How long a user waits for arrays, `stacks` and a shell's echo, on a test pool. Needs root.

PYTHONPATH=tests .venv/bin/python benchmarks/studies.py

Beside each figure stands the time of `condor-mpi --version`, as a measure of the machine's speed.
"""

import os
import random
import time
from contextlib import closing, suppress
from statistics import median

import psutil
from measuring import timed
from support import MPIS, Pool
from support.jobs.debugging import Terminal, start_waiting, submit, with_debuggers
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


def stacks_of_spinning_ranks(pool):
    job = hung_job(pool, "examples/deadlock/deadlock.c", "ranks 0-62 in MPI_Barrier")
    times = [timed(lambda: pool.cli("stacks", job.id)) for _ in range(3)]
    show(pool, "stacks of 64 ranks that spin", times)
    query = "import htcondor2; htcondor2.Schedd().query()"
    times = [timed(lambda: pool.as_user(VENV / "bin/python3", "-c", query)) for _ in range(3)]
    show(pool, "a Python that only asks the schedd, beside those", times)
    # Waiting ranks spin. A real access point has CPUs that they cannot take.
    init = psutil.Process(pool.hosts["ap"].init_pid)
    for process in (psutil.Process(), *init.children(recursive=True)):
        with suppress(ProcessLookupError):
            os.sched_setscheduler(process.pid, os.SCHED_RR, os.sched_param(1))
    times = [timed(lambda: pool.cli("stacks", job.id)) for _ in range(ROUNDS)]
    show(pool, "stacks, with the access point served first", times)


if __name__ == "__main__":
    with Pool(hosts=4, slots=2, cpus=8, pythons={}) as pool:
        for measure in (arrays, echo, stacks_of_sleeping_ranks, stacks_of_spinning_ranks):
            measure(pool)
