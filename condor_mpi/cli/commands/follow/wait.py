"""Wait until a job has ended, and exit with its code.
A removed job gives 143. A held one gives 125, with the reason.
"""

from __future__ import annotations

from condor_mpi.cli.job_arguments import job_parser, open_job


def main(argv: list[str]) -> int:
    parser = job_parser("wait", __doc__, "condor-mpi wait 412 && ./plot results.dat")
    job = open_job(parser.parse_args(argv))

    from condor_mpi.cli.display.following import follow

    return follow(job, output=False)
