"""Freeze every rank of a job, until `resume`.
The job keeps its slots, and its time limit stands still.
"""

from __future__ import annotations

from condor_mpi.cli.display.text import note
from condor_mpi.cli.job_arguments import job_parser, open_job


def main(argv: list[str]) -> int:
    job = open_job(job_parser("suspend", __doc__, "condor-mpi suspend 412").parse_args(argv))
    job.suspend()
    note(f"job {job.id} is suspended; `condor-mpi resume {job.id}` lets it go on.")
    return 0
