"""Compare seeded programs under a bare mpirun and as jobs on real pools. A seed replays its case.

PYTHONPATH=tests python benchmarks/differential.py [--first SEED] [--count N] [--pools N]
PYTHONPATH=tests python benchmarks/differential.py --seeds 17 203 --verbose
"""

import argparse
import time
from collections import Counter, defaultdict
from functools import partial

import campaign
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
    campaign.add_arguments(parser, count=500, pools=4)
    parser.add_argument("--verbose", action="store_true", help="describe sound cases too")
    arguments = parser.parse_args()
    began = time.monotonic()
    results = sorted(campaign.run(partial(run_cases, arguments.verbose), arguments))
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
