"""The arguments that the commands about a job share."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Callable, NamedTuple

from condor_mpi.cli.display.text import note, print_json
from condor_mpi.cli.parser import Parser
from condor_mpi.model.errors import CondorMpiError, UsageError

if TYPE_CHECKING:
    from condor_mpi.access.job import Job
    from condor_mpi.access.study.array import Array

JOB_HELP = "412 or 412.0, or a run record's name or path"


class _Result(NamedTuple):
    job: str
    exit_code: int
    error: str | None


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


def chosen_node(arguments: argparse.Namespace, job: Job) -> int:
    """Return the node that --node names, or 0.

    An id such as `412.2` names a member of a group. Without --node it is refused, because the user
    hardly means node 0.
    """
    if arguments.node is not None:
        return int(arguments.node)
    if job.id.endswith(".0") and re.fullmatch(r"\d+\.0*[1-9]\d*", name := arguments.job.strip()):
        raise UsageError(
            f"{name} stands for the whole job {job.id}, and does not choose a node.",
            next_step="add --node.",
        )
    return 0


def jobs_parser(command: str, description: str | None, example: str) -> Parser:
    """A parser for a command that takes several jobs or arrays."""
    parser = Parser(command, description, example)
    parser.add_argument("jobs", metavar="JOB", nargs="+", help=f"{JOB_HELP}; or an array")
    parser.add_json_option()
    return parser


def for_each(names: Sequence[str], action: Callable[[Job | Array], int], as_json: bool) -> int:
    """Run `action` on each job or array, and return the first exit code that is not 0.

    An error with one is printed, and does not stop the rest.
    """
    from condor_mpi.access.study.array import find

    show_warnings()
    results = []
    for name in names:
        problem = None
        try:
            code = action(job := find(name))
            name = job.id
        except CondorMpiError as error:
            note(problem := str(error))
            code = error.exit_code
        results.append(_Result(name, code, problem))
    if as_json:
        print_json([result._asdict() for result in results])
    return next((result.exit_code for result in results if result.exit_code), 0)


def title(job: Job | Array) -> str:
    return f"{type(job).__name__.lower()} {job.id}"


def show_warnings() -> None:
    import logging

    logging.basicConfig(format="condor-mpi: %(message)s")


def add_node_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--node", metavar="N", type=int, help="the node (default: 0)")
