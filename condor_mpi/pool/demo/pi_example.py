"""Compute pi as the integral of 4 / (1 + x^2) from 0 to 1, with a part for each MPI rank.

Each rank prints one line of JSON about its part, and rank 0 one more with the sum.
"""

import json
import math
import os

from mpi4py import MPI  # type: ignore[import-not-found,unused-ignore]

INTERVALS = 600_000


def main() -> None:
    world = MPI.COMM_WORLD
    first, last = (INTERVALS * rank // world.size for rank in (world.rank, world.rank + 1))
    midpoints = ((interval + 0.5) / INTERVALS for interval in range(first, last))
    part = math.fsum(4 / (1 + x * x) for x in midpoints) / INTERVALS
    report = {
        "rank": world.rank,
        "node": int(os.environ.get("_CONDOR_PROCNO", 0)),
        "slot": os.environ.get("_CONDOR_SLOT", ""),
        "start": first / INTERVALS,
        "end": last / INTERVALS,
        "part": part,
    }
    print(json.dumps(report), flush=True)
    total = world.reduce(part, op=MPI.SUM, root=0)
    if world.rank == 0:
        print(json.dumps({"pi": total}), flush=True)


if __name__ == "__main__":
    main()
