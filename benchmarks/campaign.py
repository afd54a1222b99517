"""Share a campaign's seeds out among pools that run side by side."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Manager


def add_arguments(parser, count, pools):
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=count)
    parser.add_argument("--seeds", type=int, nargs="+", help="only these")
    parser.add_argument("--pools", type=int, default=pools, help="how many run side by side")


def seeds_of(arguments):
    return arguments.seeds or range(arguments.first, arguments.first + arguments.count)


def run(run_cases, arguments):
    """Each `run_cases` takes its seeds from one queue, in which it finds a None at the end."""
    with Manager() as manager, ProcessPoolExecutor(arguments.pools) as workers:
        queue = manager.Queue()
        for seed in (*seeds_of(arguments), *[None] * arguments.pools):
            queue.put(seed)
        shares = workers.map(run_cases, [queue] * arguments.pools)
        return [result for share in shares for result in share]
