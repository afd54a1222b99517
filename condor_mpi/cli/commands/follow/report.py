"""Show how a job ended, where its time went, and what it used."""

from __future__ import annotations

from condor_mpi.cli.display.text import print_json
from condor_mpi.cli.job_arguments import job_parser, open_job


def main(argv: list[str]) -> int:
    parser = job_parser("report", __doc__, "condor-mpi report 412", json=True)
    parser.add_argument("--all", action="store_true", help="draw every node of every attempt")
    arguments = parser.parse_args(argv)
    report = open_job(arguments).report()
    if arguments.json:
        print_json(report)
    else:
        from condor_mpi.cli.display.report import print_report

        print_report(report, arguments.all)
    return 0
