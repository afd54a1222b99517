"""A seeded campaign of faults on real pools. A seed replays its case.

PYTHONPATH=tests python benchmarks/faults.py [--first SEED] [--count N] [--openmpiscript]
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from campaign import Case
from harness import Pool, openmpiscript


def run_cases(theirs, seeds):
    results, seeds = [], list(seeds)
    while seeds:
        with Pool(slots=1, cpus=1, config=openmpiscript.pool_config()) as pool:
            while seeds and not pool.damaged:
                case = Case(seeds.pop(0), theirs)
                try:
                    broken = sorted(set(case.run(pool)))
                except AssertionError as error:
                    broken = [f"the case could not be set up ({str(error).splitlines()[0]})"]
                results.append(broken)
                print(f"{case.title}: {', '.join(broken) or 'ok'}", flush=True)
                if broken and not theirs:
                    print(getattr(case, "why", ""), case.job.describe(), flush=True)
                pool.reset()
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--pools", type=int, default=4, help="how many run side by side")
    parser.add_argument("--openmpiscript", action="store_true", help="try that instead")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    with ProcessPoolExecutor(arguments.pools) as workers:
        shares = [seeds[at :: arguments.pools] for at in range(arguments.pools)]
        done = workers.map(partial(run_cases, arguments.openmpiscript), shares)
        results = [broken for share in done for broken in share]
    print(f"{results.count([])} of {len(results)} cases kept every promise")
    for promise, times in Counter(one for broken in results for one in broken).most_common():
        print(f"  {promise}: {times}")
    return any(results)


if __name__ == "__main__":
    raise SystemExit(main())
