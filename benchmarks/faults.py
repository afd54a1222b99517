"""A seeded campaign of faults on real pools. A seed replays its case.

PYTHONPATH=tests python benchmarks/faults.py [--first SEED] [--count N] [--openmpiscript]
PYTHONPATH=tests python benchmarks/faults.py --seeds 17 203
"""

import argparse
import time
from collections import Counter, defaultdict
from functools import partial

import campaign
from support import Pool
from support.campaigns.faults import POOL, Case
from support.software import openmpiscript

# After some faults HTCondor 23.9 keeps a slot busy for ten minutes, so there are spare ones. Nodes
# with the access point's Python need not compile, which would be a sixth of all the work.
_POOL = {**POOL, "slots": 2, "pythons": {}}


def run_case(pool, case, theirs, earlier):
    began = time.monotonic()
    try:
        broken = case.run(pool)
    except AssertionError as error:
        case.outcome, broken = "not set up", [f"not set up: {str(error).splitlines()[0]}"]
        slots = pool.on("ap", "condor_status", check=False).stdout
        print(f"earlier on this pool: {earlier}", slots, pool.daemon_logs(60), sep="\n", flush=True)
    outcome = case.outcome if case.struck else "over before the fault"
    verdict, seconds = ", ".join(broken) or "ok", time.monotonic() - began
    print(f"{case.title}: {outcome}; {verdict} ({seconds:.0f} s)", flush=True)
    if broken and not theirs:
        print(case.why, *(job.describe() for job in pool.jobs), flush=True)
    return case.faults[0], outcome, broken


def run_cases(theirs, seeds):
    results, seed = [], seeds.get()
    while seed is not None:
        suite, earlier = Case(seed, theirs).suite, []
        with Pool(**_POOL, suite=suite, config=openmpiscript.pool_config()) as pool:
            while seed is not None and Case(seed, theirs).suite == suite and not pool.damaged:
                results.append(run_case(pool, Case(seed, theirs), theirs, earlier))
                earlier.append(seed)
                pool.reset()
                seed = seeds.get()
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    campaign.add_arguments(parser, count=1000, pools=7)
    parser.add_argument("--openmpiscript", action="store_true", help="try that instead")
    arguments = parser.parse_args()
    seeds = sorted(campaign.seeds_of(arguments), key=lambda seed: Case(seed).suite)
    arguments.seeds = seeds  # so that each pool changes its release of HTCondor only once
    results = campaign.run(partial(run_cases, arguments.openmpiscript), arguments)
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
