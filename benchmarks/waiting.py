"""Whose time a user waits for in `condor-mpi submit --wait`, for an MPI hello world on 3 nodes.

PYTHONPATH=tests python benchmarks/waiting.py [--rounds 11]

The job's event log divides the wait. Our part of the slot time is what the floor leaves of it.
"""

import argparse
import re
import time
from collections import defaultdict

from launch import floor
from measuring import MPI, PATIENT, show, slots
from support.jobs import events

NODES = 3


def one_wait(pool):
    job_dir, program = pool.workdir(), MPI.build("tests/support/programs/hello.c")
    words = "--wait", "-N", NODES, "--mpi-prefix", MPI.prefix, "-x", PATIENT, program
    began = time.time()
    said = pool.cli("submit", *words, cwd=job_dir).stderr
    returned = time.time()
    job = pool.job(re.search(r"queued job (\S+)\.", said)[1], job_dir)
    queued, started = job.events()[0].time, job.events(events.NODE_STARTED)[0].time
    ended, least = job.events(events.TERMINATED)[0].time, floor(pool, NODES)
    ours = {
        "ours, until it is queued": queued - began,
        "ours, on the slots": ended - started - least,
        "ours, after its end": returned - ended,
    }
    theirs = {"HTCondor's timers": started - queued, "the floor": least}
    return {**theirs, **ours, "ours in all": sum(ours.values())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    rounds, samples = parser.parse_args().rounds, defaultdict(list)
    with slots(NODES) as pool:
        for _ in range(rounds):
            for name, seconds in one_wait(pool).items():
                samples[name].append(seconds)
    show(f"median of {rounds}", samples)


if __name__ == "__main__":
    main()
