"""How long after the ranks' last write a restart would still compute the job again.

PYTHONPATH=tests python benchmarks/securing.py [--rounds 5] [--beside COMMIT]

That time ends when the result is in node 0's kept copy, or else in the ledger. Each of three ranks
writes a file of its own. They also write the same bytes to one name, which calls for checksums.
"""

import argparse
import time
from collections import defaultdict
from contextlib import suppress

from measuring import MPI, finish, record, show, slots, submit, wrapper_of

NODES, SIZES = 3, ("1K", "300M")
PROGRAM = """#!/bin/sh
echo own >result.$CONDOR_MPI_RANK
head -c {size} /dev/zero >alike
sleep 11
: >{shared}/finished.$CONDOR_MPI_RANK
"""


def one_job(pool, size, **wrapper):
    program = (shared := pool.shared_dir()) / "program"
    program.write_text(PROGRAM.format(size=size, shared=shared))
    program.chmod(0o755)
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
    finished = max(path.stat().st_mtime for path in shared.glob("finished.*"))
    return 1000 * (min([*kept, record(job, "listed")[0]["time"]]) - finished)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--beside", nargs="+", default=[], help="commits")
    arguments, samples = parser.parse_args(), defaultdict(list)
    with slots(NODES) as pool:
        wrappers = {name: {"executable": wrapper_of(pool, name)} for name in arguments.beside}
        for size in SIZES * arguments.rounds:
            for name, wrapper in {"condor-mpi": {"mpi": MPI}, **wrappers}.items():
                samples[f"{name}, {size}"].append(one_job(pool, size, **wrapper))
    show(f"median of {arguments.rounds}", samples, "ms", 0)


if __name__ == "__main__":
    main()
