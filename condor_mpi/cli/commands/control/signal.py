"""Send a signal to every rank of a job, once.
No launcher or daemon gets it.
"""

from __future__ import annotations

from condor_mpi.cli.display.text import note
from condor_mpi.cli.job_arguments import job_parser, open_job
from condor_mpi.model.values import parse_signal, plural, signal_name


def main(argv: list[str]) -> int:
    parser = job_parser("signal", __doc__, "condor-mpi signal 412 USR1")
    parser.add_argument("signal", metavar="SIGNAL", help="such as USR1, SIGUSR1 or 10")
    arguments = parser.parse_args(argv)
    job = open_job(arguments)
    ranks = plural(job.signal(arguments.signal), "rank")
    note(f"{signal_name(parse_signal(arguments.signal))} reached {ranks} of job {job.id}.")
    return 0
