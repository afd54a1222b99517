"""Put the output that waits in a job's run record into the job's directory.
Output waits there if its attempt did not finish, or if its delivery was cut short.
Any file that it replaces is kept in the record's replaced/.
"""

from __future__ import annotations

from condor_mpi.cli.display.text import note, print_json, printable
from condor_mpi.cli.job_arguments import job_parser, open_job
from condor_mpi.model.errors import OUR_FAILURE


def main(argv: list[str]) -> int:
    arguments = job_parser("recover", __doc__, "condor-mpi recover 412", json=True).parse_args(argv)
    job = open_job(arguments)
    recovery = job.recover()
    if arguments.json:
        print_json(recovery)
    else:
        for name in recovery.placed:
            print(printable(name))
        for text in (*recovery.notes, *recovery.problems):
            note(printable(text))
        if not (recovery.placed or recovery.problems):
            note(f"no file of job {job.id} is waiting.")
    return OUR_FAILURE if recovery.problems else 0
