"""Start, stop and use a private HTCondor pool on this machine.

actions:
  up       start the pool, fetching HTCondor and an MPI if they are not installed
  status   show its nodes and jobs; the exit code is 1 if it is down
  env      print the lines that aim a POSIX shell at the pool, for `eval`
  run      run one command against the pool
  down     stop the pool; its jobs are killed and its queue is discarded
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import signal
from typing import TYPE_CHECKING, NoReturn

from condor_mpi.cli.display.text import print_json, print_table
from condor_mpi.cli.parser import Parser
from condor_mpi.model.errors import CANNOT_RUN, NOT_FOUND, CondorMpiError
from condor_mpi.pool.handle import standing_pool

if TYPE_CHECKING:
    from condor_mpi.pool.handle import Pool

_EXAMPLE = """\
condor-mpi pool up
eval "$(condor-mpi pool env)"
condor_submit job.sub
condor-mpi pool down"""
_MOST = 64


def main(argv: list[str]) -> int:
    actions = {"up": _up, "status": _status, "env": _env, "run": _run, "down": _down}
    parser = Parser("pool", __doc__, _EXAMPLE)
    parser.usage = "condor-mpi pool ACTION [ARG...]"
    parser.add_argument("action", metavar="ACTION", choices=actions, help="each has its own --help")
    return actions[parser.parse_args(argv[:1]).action](argv[1:])


def _up(argv: list[str]) -> int:
    """Start the pool, unless it is up."""
    from condor_mpi.pool.plan import DEFAULT_CPUS, DEFAULT_NODES

    parser = Parser("pool up", _up.__doc__, "condor-mpi pool up --nodes 4")
    parser.add_argument(
        "--nodes", type=_count, metavar="N", help=f"number of nodes (default: {DEFAULT_NODES})"
    )
    parser.add_argument(
        "--cpus", type=_count, metavar="N", help=f"CPUs of each node (default: {DEFAULT_CPUS})"
    )
    parser.add_argument(
        "--mpi-prefix",
        metavar="DIR",
        help="the MPI to put on the jobs' PATH (default: that of your PATH, else a fetched MPICH)",
    )
    parser.add_json_option("print the pool's status as JSON")
    options = parser.parse_args(argv)

    from condor_mpi.cli.display.steps import Steps
    from condor_mpi.cli.interrupts import unwind_on_termination
    from condor_mpi.pool import lifecycle

    unwind_on_termination()
    _report(lifecycle.up(Steps(), options.mpi_prefix, options.nodes, options.cpus), options.json)
    if not options.json:
        print('\nUse it:   eval "$(condor-mpi pool env)"\nStop it:  condor-mpi pool down')
    return 0


def _status(argv: list[str]) -> int:
    """Show the pool's nodes and jobs. The exit code is 1 if it is down."""
    parser = Parser("pool status", _status.__doc__, "condor-mpi pool status --json")
    parser.add_json_option()
    as_json = parser.parse_args(argv).json

    pool = standing_pool()
    if pool is None:
        text = "The pool is down; `condor-mpi pool up` starts it."
        print(json.dumps({"up": False}) if as_json else text)
        return 1
    _report(pool, as_json)
    return 0


def _env(argv: list[str]) -> int:
    """Print the lines that aim a POSIX shell at the pool."""
    parser = Parser("pool env", _env.__doc__, 'eval "$(condor-mpi pool env)"')
    parser.add_json_option("print the variables to set as JSON")
    as_json = parser.parse_args(argv).json

    from condor_mpi.pool.handle import overriding_variables

    variables = _pool_in_use().variables()
    if as_json:
        print_json(variables)
        return 0
    for name in filter(str.isidentifier, overriding_variables()):
        print(f"unset {name}")
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")
    return 0


def _run(argv: list[str]) -> NoReturn:
    """Run a command against the pool, and exit as it does."""
    parser = Parser("pool run", _run.__doc__, "condor-mpi pool run condor_submit job.sub")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND [ARG...]")
    command = parser.parse_args(argv).command
    if command[:1] == ["--"]:
        del command[0]
    if not command:
        parser.error("a COMMAND is required")
    pool = _pool_in_use()
    environment = pool.environment()
    if shutil.which(command[0], path=environment["PATH"]) is None:
        if os.sep in command[0] and os.path.exists(command[0]):
            raise CondorMpiError(f"{command[0]} is not executable; check its mode.", CANNOT_RUN)
        raise CondorMpiError(f"{command[0]} is not found; check its name and PATH.", NOT_FOUND)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    command = [*pool.plan.account.enter, *command]
    os.execvpe(command[0], command, environment)


def _down(argv: list[str]) -> int:
    """Stop the pool. Its jobs are killed and its queue is discarded."""
    parser = Parser("pool down", _down.__doc__, "condor-mpi pool down")
    parser.add_json_option()
    as_json = parser.parse_args(argv).json

    from condor_mpi.cli.display.steps import Steps
    from condor_mpi.pool import lifecycle

    was_up = lifecycle.down(Steps())
    text = "The pool is down." if was_up else "The pool was not up."
    print(json.dumps({"up": False, "was_up": was_up}) if as_json else text)
    return 0


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _MOST):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to {_MOST}")
    return int(text)


def _pool_in_use() -> Pool:
    pool = standing_pool()
    if pool is None:
        raise CondorMpiError("the pool is down; `condor-mpi pool up` starts it.")
    return pool


def _report(pool: Pool, as_json: bool) -> None:
    from condor_mpi.cli.display.pool import describe_software, software
    from condor_mpi.pool.commands import CommandError

    try:
        slots, jobs = pool.slots(), pool.jobs()
    except CommandError as error:
        raise CondorMpiError(
            f"the pool is up but does not answer.\n{error.evidence}",
            next_step=f"read the logs in {pool.folder}/log, or run `condor-mpi pool down` and "
            "`up`.",
        ) from None
    if as_json:
        status = {
            "up": True,
            "folder": str(pool.folder),
            "config": str(pool.config),
            **software(pool.plan),
            "slots": slots,
            "jobs": jobs,
        }
        print_json(status)
        return
    print(f"The pool is up, in {pool.folder}\n{describe_software(pool.plan)}\n")
    print_table(
        ("slot", "CPUs", "state"),
        [(slot.name, slot.cpus, "busy" if slot.busy else "free") for slot in slots],
    )
    if jobs:
        print()
        print_table(
            ("job", "state", "nodes", "command"),
            [(job.id, job.state, job.nodes, job.command) for job in jobs],
        )
