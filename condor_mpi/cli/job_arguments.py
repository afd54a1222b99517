"""What the commands about a job share."""

from __future__ import annotations

import argparse
import os
import sys
import time
from typing import TYPE_CHECKING, Any, TextIO

from condor_mpi.cli.parser import Parser

if TYPE_CHECKING:
    from condor_mpi.access.job import Job

JOB_HELP = "412 or 412.0, or a run record's name or path"


def job_parser(command: str, description: str | None, example: str, json: bool = False) -> Parser:
    parser = Parser(command, description, example)
    parser.add_argument("job", metavar="JOB", help=JOB_HELP)
    if json:
        parser.add_argument("--json", action="store_true", help="print JSON")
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


def note(text: str) -> None:
    print(f"condor-mpi: {text}", file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    import dataclasses
    import json

    print(json.dumps(value, default=dataclasses.asdict, indent=2))


def printable(text: str) -> str:
    """A job's own words must not steer the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def decorated(stream: TextIO) -> bool:
    """Whether colour and animation are welcome there."""
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
