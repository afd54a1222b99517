"""The argument parser that every command starts from."""

from __future__ import annotations

import argparse
import textwrap
from typing import NoReturn

from condor_mpi.model.errors import UsageError


class Parser(argparse.ArgumentParser):
    """Shows an example in `--help`, and turns a bad option into one line and exit code 125."""

    def __init__(self, command: str, description: str | None, example: str) -> None:
        super().__init__(
            prog=f"condor-mpi {command}",
            description=description,
            epilog="example:\n" + textwrap.indent(example, "  "),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def add_json_option(self, help: str = "print JSON") -> None:
        self.add_argument("--json", action="store_true", help=help)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`.")

    def suggest(self, typed: str) -> None:
        """Refuse an unknown option if it is nearly one of the command's own."""
        import difflib

        names = self._option_string_actions
        longer = [name for name in names if len(typed) > 3 and name.startswith(typed)]
        if near := longer or difflib.get_close_matches(typed.lower(), names, 1, 0.8):
            raise UsageError(f"there is no option {typed}. Did you mean {near[0]}?")
