"""Several programs in one MPI world, written as for mpirun: `-n 1 ./a : -n 3 ./b`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from condor_mpi.model.errors import UsageError
from condor_mpi.model.options import RunOptions, resolve, split_command
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import shown

_OF_A_PART = ("--ranks", "--env")
_PLAIN_COLON = "If the : is an argument of your program, add --no-colon."


class Part(NamedTuple):
    """One of the programs, with its own ranks and variables."""

    argv: Sequence[str]
    ranks: int  # 0 leaves it to the layout
    environment: Mapping[str, str]
    options: Sequence[str] = ()  # as typed; empty for the first part, which has the job's


def split_parts(options: RunOptions, command: Sequence[str]) -> list[Part]:
    """Split a command at each `:`. The job's own -n counts as that of the first part."""
    if (
        ":" not in command
        or not options.colon
        or options.script
        or options.per_node
        or options.mpmd
    ):
        return [Part(command, options.ranks or 0, {})]
    colons = [at for at, word in enumerate(command) if word == ":"]
    parts = [Part(command[: colons[0]], options.ranks or 0, {})]
    parts += (_part(command[at + 1 : end]) for at, end in zip(colons, [*colons[1:], len(command)]))
    if not all(part.argv for part in parts):
        raise UsageError(
            "a : separates two programs, and one of them is missing.",
            next_step=f"name it. {_PLAIN_COLON}",
        )
    if not all(part.ranks for part in parts):
        line = " : ".join(f"-n {part.ranks or 1} {shown(part.argv[0])} ..." for part in parts)
        raise UsageError(
            "a : separates two programs, and each needs its own -n.",
            next_step=f"write `{line}`. {_PLAIN_COLON}",
        )
    return parts


def _part(words: Sequence[str]) -> Part:
    try:
        given, argv = split_command(words)
    except UsageError as error:
        raise UsageError(
            f"a : starts another program, and {error.message}", next_step=_PLAIN_COLON
        ) from None
    for option, _ in given:
        if option.name not in _OF_A_PART:
            raise UsageError(
                f"{option.name} is for the whole job; only -n and -x may follow a :.",
                next_step="move it in front of the first program.",
            )
    own = resolve(given)
    return Part(argv, own.ranks or 0, own.variables, words[: len(words) - len(argv)])


def for_all(options: RunOptions, parts: Sequence[Part]) -> RunOptions:
    """The options with the number of ranks that the parts have together."""
    return options._replace(ranks=sum(part.ranks for part in parts) or None)


def join_parts(parts: Sequence[Part]) -> list[str]:
    return [word for part in parts for word in (":", *part.options, *part.argv)][1:]
