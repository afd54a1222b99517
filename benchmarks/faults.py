"""A seeded campaign of faults on real pools. A seed replays its case.

PYTHONPATH=tests python benchmarks/faults.py [--first SEED] [--count N] [--openmpiscript]
PYTHONPATH=tests python benchmarks/faults.py --seeds 17 203
"""

import argparse
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import Manager

from support import Pool
from support.campaigns.faults import POOL, Case
from support.software import openmpiscript


def run_case(pool, case, theirs):
    try:
        broken = case.run(pool)
    except AssertionError as error:
        case.outcome, broken = "not set up", [f"not set up: {str(error).splitlines()[0]}"]
    outcome = case.outcome if case.struck else "over before the fault"
    print(f"{case.title}: {outcome}; {', '.join(broken) or 'ok'}", flush=True)
    if broken and not theirs:
        print(case.why, *(job.describe() for job in pool.jobs), flush=True)
    return case.faults[0], outcome, broken


def run_cases(theirs, seeds):
    """All pools take their seeds from one queue, in which each finds a None at the end."""
    results, seed = [], seeds.get()
    while seed is not None:
        suite = Case(seed, theirs).suite
        with Pool(**POOL, suite=suite, config=openmpiscript.pool_config()) as pool:
            while seed is not None and Case(seed, theirs).suite == suite and not pool.damaged:
                results.append(run_case(pool, Case(seed, theirs), theirs))
                pool.reset()
                seed = seeds.get()
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", help="only these")
    parser.add_argument("--pools", type=int, default=7, help="how many run side by side")
    parser.add_argument("--openmpiscript", action="store_true", help="try that instead")
    arguments = parser.parse_args()
    seeds = arguments.seeds or range(arguments.first, arguments.first + arguments.count)
    with Manager() as manager, ProcessPoolExecutor(arguments.pools) as workers:
        queue = manager.Queue()
        for seed in (*seeds, *[None] * arguments.pools):
            queue.put(seed)
        done = workers.map(partial(run_cases, arguments.openmpiscript), [queue] * arguments.pools)
        results = [result for share in done for result in share]
    by_fault = defaultdict(Counter)
    for fault, outcome, broken in results:
        by_fault[fault][outcome + "".join(f" ({promise})" for promise in broken)] += 1
    for fault, ends in sorted(by_fault.items()):
        print(f"{fault}: " + "; ".join(f"{times} {end}" for end, times in ends.most_common()))
    kept = sum(not broken for *_, broken in results)
    print(f"{kept} of {len(results)} cases kept every promise")
    return kept < len(results)


if __name__ == "__main__":
    raise SystemExit(main())
