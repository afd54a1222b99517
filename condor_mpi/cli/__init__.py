"""The `condor-mpi` command.

Each module in a folder of `commands` is a command. It has `main(argv) -> int`. Its docstring is
the description in its `--help`, and the first line of that is its summary. Only the command that
was asked for is imported.
"""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import signal
import sys
from pathlib import Path
from types import ModuleType

from condor_mpi.cli import interrupts
from condor_mpi.model.errors import OUR_FAILURE, CondorMpiError, UsageError
from condor_mpi.model.version import VERSION


def command_sources() -> dict[str, Path]:
    """Map each command's name to its source file (`import` lives in `import_.py`)."""
    sources = Path(__file__).parent.glob("commands/*/[!_]*.py")
    return dict(sorted((path.stem.rstrip("_"), path) for path in sources))


def load_command(source: Path) -> ModuleType:
    return importlib.import_module(f"{__name__}.commands.{source.parent.name}.{source.stem}")


def summary(source: Path) -> str:
    with source.open(encoding="utf-8") as file:
        return file.readline().strip().strip('"')


def _help() -> str:
    rows = "".join(f"  {name:<12}{summary(path)}\n" for name, path in command_sources().items())
    return (
        "usage: condor-mpi COMMAND [ARG...]\n\nDependable MPI jobs on HTCondor.\n\n"
        f"commands:\n{rows}\nexample:\n  condor-mpi demo\n\n"
        "`condor-mpi COMMAND --help` describes a command; `--version` prints the release."
    )


def _dispatch(argv: list[str]) -> int:
    if argv[:1] == ["help"] and argv[1:]:
        argv = [*argv[1:], "--help"]
    if not argv or argv[0] in ("-h", "--help", "help"):
        print(_help())
        return 0
    if argv[0] == "--version":
        print(f"condor-mpi {VERSION}")
        return 0
    source = command_sources().get(argv[0])
    if source is None:
        import difflib

        near = difflib.get_close_matches(argv[0].lower(), command_sources(), 1)
        hint = f"Did you mean {near[0]}? " if near else ""
        raise UsageError(f"there is no command {argv[0]!r}. {hint}`condor-mpi --help` lists them.")
    code: int = load_command(source).main(argv[1:])
    return code


def main(argv: list[str] | None = None) -> int:
    if argv is None:  # run as a command, and not called from another program
        interrupts.raise_on(signal.SIGINT, KeyboardInterrupt)
        atexit.register(gc.freeze)  # or Python's last look for garbage would delay every command
    try:
        code = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again on exit, and would print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _fail("stopped, because the output was closed.", 128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        return _fail("interrupted.", 128 + signal.SIGINT)
    except CondorMpiError as error:
        return _fail(str(error), error.exit_code)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _fail(f"{where}{error.strerror or error}", OUR_FAILURE)
    return code


def _fail(message: str, code: int) -> int:
    print(f"condor-mpi: {message}", file=sys.stderr)
    return code
