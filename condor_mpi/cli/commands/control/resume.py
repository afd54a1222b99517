"""Let a suspended job go on."""

from __future__ import annotations

from condor_mpi.cli.display.text import note
from condor_mpi.cli.job_arguments import job_parser, open_job


def main(argv: list[str]) -> int:
    job = open_job(job_parser("resume", __doc__, "condor-mpi resume 412").parse_args(argv))
    job.resume()
    note(f"job {job.id} is running.")
    return 0
