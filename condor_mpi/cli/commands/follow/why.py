"""Say why a job is idle, held, restarted, slow or failed."""

from __future__ import annotations

import textwrap

from condor_mpi.cli.display.text import clock, print_json, printable
from condor_mpi.cli.job_arguments import job_parser, open_job
from condor_mpi.model.values import plural

_MOST_RESTARTS = 10


def main(argv: list[str]) -> int:
    arguments = job_parser("why", __doc__, "condor-mpi why 412", json=True).parse_args(argv)
    why = open_job(arguments).why()
    if arguments.json:
        print_json(why)
        return 0
    lines = [why.text]
    if why.restarts:
        latest = f", the last {_MOST_RESTARTS}" if why.restarts[_MOST_RESTARTS:] else ""
        lines.append(f"It went back to the queue {plural(len(why.restarts), 'time')}{latest}:")
    for restart in why.restarts[-_MOST_RESTARTS:]:
        where = f"on {restart.host}, " if restart.host else ""
        lines.append(f"  {clock(restart.time)}  {where}{restart.cause}.")
    if why.next_step:
        lines.append(f"Next: {why.next_step}")
    body = textwrap.indent("\n".join(lines), "  ").lstrip()
    print(printable(f"Job {why.job}: {body}"))
    return 0
