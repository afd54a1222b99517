"""Show what jobs or arrays are doing, or list your jobs.
The list has your jobs in the queue, and the latest that ran from here.
"""

from __future__ import annotations

import shlex
import sys
import time
from typing import TYPE_CHECKING

from condor_mpi.cli.display.text import note, print_json, print_table, printable
from condor_mpi.cli.job_arguments import JOB_HELP, for_each, show_warnings
from condor_mpi.cli.parser import Parser
from condor_mpi.model.values import format_duration, format_size

if TYPE_CHECKING:
    from condor_mpi.access.follow.status import Status
    from condor_mpi.access.job import Job
    from condor_mpi.access.study.array import Array
    from condor_mpi.access.study.tasks import ArrayStatus


def main(argv: list[str]) -> int:
    parser = Parser("status", __doc__, "condor-mpi status 412")
    parser.add_argument("jobs", metavar="JOB", nargs="*", help=f"{JOB_HELP}; or an array")
    parser.add_argument("--all", action="store_true", help="list every task of an array")
    parser.add_json_option("print JSON; a list, unless one JOB is given")
    arguments = parser.parse_intermixed_args(argv)
    from condor_mpi.access.follow.listing import list_arrays, list_jobs
    from condor_mpi.access.follow.status import Status
    from condor_mpi.cli.display.arrays import print_array

    show_warnings()
    found: list[Status | ArrayStatus] = []

    def look(job: Job | Array) -> int:
        found.append(job.status())
        return 0

    code = for_each(arguments.jobs, look, as_json=False)
    if not arguments.jobs and arguments.json:
        print_json([*list_jobs(), *(array.status() for array in list_arrays())])
    elif not arguments.jobs:
        found += (array.status() for array in list_arrays())
        if (jobs := list_jobs()) or not found:
            _print_list(jobs)
    elif arguments.json and found:
        print_json(found if arguments.jobs[1:] else found[0])
    for one in () if arguments.json else found:
        _print_one(one) if isinstance(one, Status) else print_array(one, arguments.all)
    return code


def _age(status: Status) -> str:
    return format_duration(round(time.time() - status.since)) if status.since else "-"


def _print_list(jobs: list[Status]) -> None:
    rows = [
        (
            printable(job.job),
            "gathering" if job.gathering else job.phase or job.state,
            _age(job),
            job.attempt,
            job.nodes_wanted or "-",
            "-" if job.cpus_busy is None else f"{job.cpus_busy:.1f}",
            "-" if job.exit_code is None else job.exit_code,
            " ".join(printable(job.name or shlex.join(job.command)).split())[:60],
        )
        for job in jobs
    ]
    if rows:
        print_table(("JOB", "STATE", "FOR", "ATTEMPT", "NODES", "BUSY", "EXIT", "COMMAND"), rows)
    else:
        note("you have no jobs in the queue, and none has run from this directory.")


def _print_one(status: Status) -> None:
    from condor_mpi.access.follow.wording import describe

    when = f"{_age(status)} ago" if status.ended else f"for {_age(status)}"
    attempt = f", attempt {status.attempt}" if status.attempt else ""
    print(printable(f"Job {status.job}: {describe(status)} ({when}{attempt})"))
    if status.reason:
        print(printable(f"  {status.reason.splitlines()[0]}"))
    rows = [
        (
            node.node,
            printable(node.host),
            node.ranks if node.ranks is not None else "-",
            node.cpus,
            "-" if node.cpus_busy is None else f"{node.cpus_busy:.1f}",
            "-" if node.cpu_seconds is None else format_duration(node.cpu_seconds),
            "-" if node.peak_memory_bytes is None else format_size(node.peak_memory_bytes),
        )
        for node in status.nodes
    ]
    if rows:
        print_table(("NODE", "HOST", "RANKS", "CPUS", "BUSY", "CPU TIME", "PEAK MEMORY"), rows)
    if status.state in ("idle", "held") or status.attempt > 1 or status.exit_code:
        sys.stdout.flush()
        note(f"`condor-mpi why {status.job}` explains.")
