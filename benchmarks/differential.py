"""Compare seeded programs under a bare mpirun and as jobs on real pools. A seed replays its case.

PYTHONPATH=tests python benchmarks/differential.py [--first SEED] [--count N] [--pools N]
PYTHONPATH=tests python benchmarks/differential.py --seeds 17 203 --verbose
"""

import argparse
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import Manager

from support import Pool
from support.campaigns.differential import POOL, Case


def run_case(pool, seed, verbose):
    case = Case(seed)
    try:
        broken = case.run(pool)
    except AssertionError as error:
        broken = [f"did not run: {str(error).splitlines()[0]}"]
        case.evidence.append(str(error))
    verdict = "BROKEN" if broken else ", ".join(sorted(case.listed)) or "equal"
    lines = [f"{case.title}: {verdict}", *(f"  ! {text}" for text in broken)]
    print("\n".join(lines + case.evidence * bool(broken or verbose)), flush=True)
    return seed, case.listed, broken


def run_cases(verbose, seeds):
    """All pools take their seeds from one queue, in which each finds a None at the end."""
    results, seed = [], seeds.get()
    while seed is not None:
        with Pool(**POOL) as pool:
            while seed is not None and not pool.damaged:
                results.append(run_case(pool, seed, verbose))
                pool.reset()
                seed = seeds.get()
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seeds", type=int, nargs="+", help="only these")
    parser.add_argument("--pools", type=int, default=4, help="how many run side by side")
    parser.add_argument("--verbose", action="store_true", help="describe sound cases too")
    arguments = parser.parse_args()
    seeds = arguments.seeds or range(arguments.first, arguments.first + arguments.count)
    began = time.monotonic()
    with Manager() as manager, ProcessPoolExecutor(arguments.pools) as workers:
        queue = manager.Queue()
        for seed in (*seeds, *[None] * arguments.pools):
            queue.put(seed)
        done = workers.map(partial(run_cases, arguments.verbose), [queue] * arguments.pools)
        results = sorted(result for share in done for result in share)
    sound = [listed for _, listed, broken in results if not broken]
    for kind, times in Counter(kind for listed in sound for kind in listed or ["equal"]).items():
        print(f"{times} {kind}")
    by_kind = defaultdict(set)
    for seed, _, broken in results:
        for text in broken:
            by_kind[text.partition(":")[0]].add(seed)
    for kind, where in sorted(by_kind.items()):
        print(f"BROKEN, {kind}: seeds", *sorted(where))
    print(f"{len(sound)} of {len(results)} cases were sound, in {time.monotonic() - began:.0f} s")
    return len(sound) < len(results)


if __name__ == "__main__":
    raise SystemExit(main())
