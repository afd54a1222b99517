"""A seeded campaign of faults on real pools. A seed replays its case.

PYTHONPATH=tests python benchmarks/faults.py [--first SEED] [--count N] [--openmpiscript]
PYTHONPATH=tests python benchmarks/faults.py --seeds 17 203
"""

import argparse
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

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
    return case.fault, outcome, broken


def run_cases(theirs, seeds):
    results, seeds = [], list(seeds)
    while seeds:
        with Pool(**POOL, config=openmpiscript.pool_config()) as pool:
            while seeds and not pool.damaged:
                results.append(run_case(pool, Case(seeds.pop(0), theirs), theirs))
                pool.reset()
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=360)
    parser.add_argument("--seeds", type=int, nargs="+", help="only these")
    parser.add_argument("--pools", type=int, default=7, help="how many run side by side")
    parser.add_argument("--openmpiscript", action="store_true", help="try that instead")
    arguments = parser.parse_args()
    seeds = arguments.seeds or range(arguments.first, arguments.first + arguments.count)
    with ProcessPoolExecutor(arguments.pools) as workers:
        shares = [seeds[at :: arguments.pools] for at in range(arguments.pools)]
        done = workers.map(partial(run_cases, arguments.openmpiscript), shares)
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
