"""How long after the ranks' last write a restart would still compute the job again.

PYTHONPATH=tests python benchmarks/securing.py [--rounds 5] [--beside COMMIT]

That time ends when the result is in node 0's kept copy, or else in the ledger. Each of three ranks
writes a file of its own. They also write the same bytes to one name, which calls for checksums.
The floor is a bare `mpirun` on one host, whose exit code is written to a file as soon as it ends.
"""

import argparse
import time
from collections import defaultdict
from contextlib import suppress

from measuring import MPI, bare_mpirun, finish, record, show, slots, submit, wrapper_of

NODES, SIZES = 3, ("1K", "300M")
PROGRAM = """#!/bin/sh
echo own >result.$CONDOR_MPI_RANK
head -c {size} /dev/zero >alike
sleep 11
: >{shared}/finished.$CONDOR_MPI_RANK
"""


def write_program(pool, size):
    program = (shared := pool.shared_dir()) / "program"
    program.write_text(PROGRAM.format(size=size, shared=shared))
    program.chmod(0o755)
    return program, shared


def last_write(shared):
    return max(path.stat().st_mtime for path in shared.glob("finished.*"))


def floor(pool):
    program, shared = write_program(pool, SIZES[0])
    noting = "sh", "-c", 'cd "$0"; "$@"; echo $? >code', shared
    bare_mpirun(pool, NODES, program, inside=noting)
    return 1000 * ((shared / "code").stat().st_mtime - last_write(shared))


def one_job(pool, size, **wrapper):
    program, shared = write_program(pool, size)
    job, kept = submit(pool, NODES, [program], cpus=1, **wrapper), []
    while not list(shared.glob("finished.*")):  # more often than `wait_until` would look
        assert not job.ended
        time.sleep(0.02)
    while not (kept or record(job, "listed")):
        with suppress(FileNotFoundError):
            kept = [p.stat().st_mtime for c in pool.kept_copies() for p in c.glob("result")]
        time.sleep(0.005)
    finish(job)
    (job.job_dir / "alike").unlink()
    return 1000 * (min([*kept, record(job, "listed")[0]["time"]]) - last_write(shared))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--beside", nargs="+", default=[], help="commits")
    arguments, samples = parser.parse_args(), defaultdict(list)
    with slots(NODES) as pool:
        wrappers = {name: {"executable": wrapper_of(pool, name)} for name in arguments.beside}
        for size in SIZES * arguments.rounds:
            samples["the floor"].append(floor(pool))
            for name, wrapper in {"condor-mpi": {"mpi": MPI}, **wrappers}.items():
                samples[f"{name}, {size}"].append(one_job(pool, size, **wrapper))
    show(f"median of {arguments.rounds}", samples, "ms", 0)


if __name__ == "__main__":
    main()
