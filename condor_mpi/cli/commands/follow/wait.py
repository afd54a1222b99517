"""Wait until jobs or arrays have ended, and exit with the first code that is not 0.

A removed job gives 143. A held one gives 125, with the reason.
"""

from __future__ import annotations

import signal

from condor_mpi.cli.job_arguments import for_each, jobs_parser


def main(argv: list[str]) -> int:
    parser = jobs_parser("wait", __doc__, "condor-mpi wait 412 413 && ./plot results.dat")
    arguments = parser.parse_args(argv)
    from condor_mpi.cli.display.following import Detached, wait_for

    try:
        return for_each(arguments.jobs, lambda job: wait_for(job, output=False), arguments.json)
    except Detached:
        return 128 + signal.SIGINT
