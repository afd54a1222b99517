"""Stop jobs gracefully, and deliver all their output.

Each rank gets SIGTERM, and SIGKILL after the grace. The job ends with 143. An array's tasks that
have not started never do.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from condor_mpi.cli.display.text import note
from condor_mpi.cli.job_arguments import for_each, jobs_parser, title
from condor_mpi.model.values import format_duration

if TYPE_CHECKING:
    from condor_mpi.access.job import Job
    from condor_mpi.access.study.array import Array


def main(argv: list[str]) -> int:
    def stop(job: Job | Array) -> int:
        grace = job.stop(arguments.grace)
        time = "" if grace is None else f"; its ranks have {format_duration(grace)} to save"
        note(
            f"{title(job)} is stopping{time}. "
            f"`condor-mpi wait {job.id}` returns when the output has arrived."
        )
        return 0

    parser = jobs_parser("stop", __doc__, "condor-mpi stop 412 --grace 5m")
    parser.add_argument("--grace", metavar="TIME", help="the time to save (default: the job's)")
    arguments = parser.parse_intermixed_args(argv)
    return for_each(arguments.jobs, stop, arguments.json)
