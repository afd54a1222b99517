"""Remove jobs or arrays from the queue.

A running job has about 30 s to save and deliver; `stop` has no such limit.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from condor_mpi.cli.display.text import note
from condor_mpi.cli.job_arguments import for_each, jobs_parser, title

if TYPE_CHECKING:
    from condor_mpi.access.job import Job
    from condor_mpi.access.study.array import Array


def main(argv: list[str]) -> int:
    def remove(job: Job | Array) -> int:
        job.remove()
        note(f"{title(job)} is being removed.")
        return 0

    arguments = jobs_parser("rm", __doc__, "condor-mpi rm 412 413").parse_args(argv)
    return for_each(arguments.jobs, remove, arguments.json)
