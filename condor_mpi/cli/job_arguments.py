"""The arguments that the commands about a job share."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from condor_mpi.cli.parser import Parser

if TYPE_CHECKING:
    from condor_mpi.access.job import Job

JOB_HELP = "412 or 412.0, or a run record's name or path"


def job_parser(command: str, description: str | None, example: str, json: bool = False) -> Parser:
    parser = Parser(command, description, example)
    parser.add_argument("job", metavar="JOB", help=JOB_HELP)
    if json:
        parser.add_json_option()
    return parser


def open_job(arguments: argparse.Namespace) -> Job:
    from condor_mpi.access.job import Job

    show_warnings()
    return Job(arguments.job)


def show_warnings() -> None:
    import logging

    logging.basicConfig(format="condor-mpi: %(message)s")


def add_node_option(parser: Parser) -> None:
    parser.add_argument("--node", metavar="N", type=int, default=0, help="the node (default: 0)")
