"""Stop a job gracefully, and bring all its output home.
Each rank gets SIGTERM, and SIGKILL after the grace. The job ends with 143.
"""

from __future__ import annotations

from condor_mpi.cli.display.text import note
from condor_mpi.cli.job_arguments import job_parser, open_job
from condor_mpi.model.values import format_duration


def main(argv: list[str]) -> int:
    parser = job_parser("stop", __doc__, "condor-mpi stop 412 --grace 5m")
    parser.add_argument("--grace", metavar="TIME", help="the time to save (default: the job's)")
    arguments = parser.parse_args(argv)
    job = open_job(arguments)
    grace = format_duration(job.stop(arguments.grace))
    note(
        f"job {job.id} is stopping; its ranks have {grace} to save. "
        f"`condor-mpi wait {job.id}` returns when the output is home."
    )
    return 0
