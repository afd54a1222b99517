"""Run a command inside a running job, on one node or on all.

It runs in the node's directory, with a rank's environment. The exit code is the command's. With
--all, it is the first that is not 0, and each line starts with its node.
"""

from __future__ import annotations

import re
import sys

from condor_mpi.cli import interrupts
from condor_mpi.cli.display.text import note, print_json, printable
from condor_mpi.cli.job_arguments import add_node_option, chosen_node, job_parser, open_job


class _Labelled:
    """Writes each line of output after its node's number. Lines of two nodes never mix."""

    def __init__(self) -> None:
        self._open: dict[tuple[int, str], bytes] = {}

    def __call__(self, node: int, stream: str, data: bytes) -> None:
        lines, newline, rest = (self._open.pop((node, stream), b"") + data).rpartition(b"\n")
        if len(rest) > 1 << 20:
            lines, newline, rest = lines + newline + rest, b"\n", b""
        if rest:
            self._open[node, stream] = rest
        if newline:
            _write(node, stream, re.sub(rb"(?m)^", b"%d: " % node, lines) + newline)

    def finish(self) -> None:
        for node, stream in list(self._open):
            self(node, stream, b"\n")


def _write(_: int, stream: str, data: bytes) -> None:
    with open(getattr(sys, stream).fileno(), "wb", closefd=False) as file:
        file.write(data)


def main(argv: list[str]) -> int:
    example = "condor-mpi exec 412 --node 1 -- tail -n 3 log\ncondor-mpi exec 412 --all -- free -h"
    parser = job_parser("exec", __doc__, example, json=True)
    parser.usage = "%(prog)s JOB [--node N | --all] [--stdin] [--json] -- COMMAND [ARG...]"
    where = parser.add_mutually_exclusive_group()
    add_node_option(where)
    where.add_argument("--all", action="store_true", help="on every node")
    parser.add_argument("--stdin", action="store_true", help="pass ours on (default: after < or |)")
    parser.add_argument("words", metavar="COMMAND", nargs="*", default=[], help="after --")
    at = argv.index("--") if "--" in argv else len(argv)
    given = parser.parse_intermixed_args(argv[:at])
    job, labelled = open_job(given), _Labelled()
    from condor_mpi.access.submit.stdin import is_own_for_the_job

    has_input, doubts = (True, []) if given.stdin else is_own_for_the_job()
    if doubts:
        note("standard input may belong to a loop, and is not passed on. --stdin does that.")
    interrupts.unwind_on_termination()
    results = job.exec(
        [*given.words, *argv[at + (not given.words) :]],
        node=None if given.all else chosen_node(given, job),
        stdin=sys.stdin.buffer if has_input else None,
        on_output=None if given.json else labelled if given.all else _write,
    )
    labelled.finish()
    if given.json:
        print_json(results)
    for result in results:
        if result.problem:
            note(printable(f"on node {result.node}, the command did not finish: {result.problem}."))
    return next((result.exit_code for result in results if result.exit_code), 0)
