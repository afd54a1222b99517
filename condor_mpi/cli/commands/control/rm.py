"""Remove jobs from the queue.
A running job has about 30 s to save and deliver; `stop` has no such limit.
"""

from __future__ import annotations

from condor_mpi.cli.display.text import note
from condor_mpi.cli.job_arguments import JOB_HELP
from condor_mpi.cli.parser import Parser
from condor_mpi.model.errors import CondorMpiError


def main(argv: list[str]) -> int:
    parser = Parser("rm", __doc__, "condor-mpi rm 412 413")
    parser.add_argument("jobs", metavar="JOB", nargs="+", help=JOB_HELP)
    arguments = parser.parse_args(argv)

    from condor_mpi.access.job import Job

    code = 0
    for name in arguments.jobs:
        try:
            job = Job(name)
            job.remove()
            note(f"job {job.id} is being removed.")
        except CondorMpiError as error:
            note(str(error))
            code = error.exit_code
    return code
