"""Try every use of MPI-IO and parallel HDF5 under every MPI, on a real pool. Needs root.

PYTHONPATH=tests python benchmarks/mpi_io.py [--mpis NAME ...] [--uses WORD ...] [--per-node 2]
"""

import argparse
import time

from support import CONDA_MPIS, MPIS, Pool
from support.campaigns.mpi_io import USES, Trial


def is_sound(pool, mpi, name, arguments):
    try:
        trial = Trial(pool, MPIS[mpi], USES[name], arguments.per_node)
        trial.check(hang=not arguments.to_the_end)
    except AssertionError as error:
        print(f"{mpi}, {name}: BROKEN\n{error}", flush=True)
        return False
    result = trial.job.wait()
    print(f"{mpi}, {name}: {result.exit_code} after {result.slot_time:.1f} s", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mpis", nargs="+", choices=MPIS, default=[m.name for m in CONDA_MPIS])
    parser.add_argument("--uses", nargs="+", default=[""], help="those whose names contain these")
    parser.add_argument(
        "--per-node", type=int, choices=(1, 2), default=1, help="ranks on each node"
    )
    parser.add_argument(
        "--to-the-end", action="store_true", help="a program that cannot work exits, and not waits"
    )
    arguments = parser.parse_args()
    names = [name for name in USES if any(word in name for word in arguments.uses)]
    began, verdicts = time.monotonic(), []
    with Pool() as pool:
        for name in names:
            for mpi in arguments.mpis:
                verdicts.append(is_sound(pool, mpi, name, arguments))
                pool.reset()
    print(f"{sum(verdicts)} of {len(verdicts)} were sound, in {time.monotonic() - began:.0f} s")
    return not all(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
