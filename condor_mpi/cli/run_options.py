"""Parse a command line that has run options, as for `wrapper`, `submit`, `run` and `doctor`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from condor_mpi.cli.parser import Parser
from condor_mpi.model.options import describe_options, split_command, take_option


def parse_with_run_options(
    parser: Parser, argv: Sequence[str]
) -> tuple[argparse.Namespace, list[str], list[str]]:
    """Returns the command's own options, the run options as words, and PROGRAM with its arguments.

    The command's own options take one value or none. Everything after PROGRAM is the program's.
    """
    parser.epilog = f"{describe_options()}\n\n{parser.epilog}"
    takes_value = {
        name: action.nargs != 0 for action in parser._actions for name in action.option_strings
    }
    own: list[str] = []
    options: list[str] = []
    at = 0
    while at < len(argv) and argv[at].startswith("-") and argv[at] != "--":
        word = argv[at]
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if taken := take_option(argv[at : at + 2]):
            options += taken[0].words()
            at += taken[1]
        elif name in takes_value:  # joined with =, since a value may start with a dash
            joined = takes_value[name] and word == name and at + 1 < len(argv)
            own.append(f"{name}={argv[at + 1]}" if joined else word)
            at += 1 + joined
        else:
            parser.suggest(name)
            split_command([word])  # raises, with a suggestion
    command = list(argv[at + (argv[at : at + 1] == ["--"]) :])
    return parser.parse_args(own), options, command
