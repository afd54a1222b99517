"""Drive the head and the workers through many seeded orderings of events, on a fake clock.

PYTHONPATH=tests python benchmarks/orderings.py [--first SEED] [--count N] [--groups]
"""

import argparse
from collections import Counter
from dataclasses import replace

from support.simulation import Job, draw, gathering


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--groups", action="store_true", help="as groups, and with their gathering")
    arguments = parser.parse_args()
    ends, reached, broken = Counter(), Counter(), {}
    for seed in range(arguments.first, arguments.first + arguments.count):
        job = Job(replace(draw(seed), is_group=arguments.groups))
        try:
            if arguments.groups:
                gathering.Pool(seed).run()
            ends[job.run()] += 1
        except AssertionError as error:
            broken.setdefault(str(error), []).append(seed)
        except Exception as error:
            broken.setdefault(repr(error), []).append(seed)
        reached.update(job.reached)
    print("exit codes:", dict(ends.most_common()))
    print("jobs that reached:", dict(reached.most_common()))
    for rule, seeds in broken.items():
        print(f"{rule}: {len(seeds)} times, with seeds {seeds[:5]}")
    return bool(broken)


if __name__ == "__main__":
    raise SystemExit(main())
