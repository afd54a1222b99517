"""List all that programs may rely on, one item a line. `released/interface.txt` holds a copy.

PYTHONPATH=tests python -m support.interface > tests/released/interface.txt
"""

import dataclasses
import inspect
import re

import condor_mpi
from condor_mpi.access.submit.request import Request
from condor_mpi.cli import command_sources
from condor_mpi.cli.commands.admin.completion import _candidates, _help
from condor_mpi.model.options import OPTIONS
from support.software.cache import CLONE


def _arguments(name, function):
    yield f"{name}()"
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.kind == argument.VAR_KEYWORD:
            yield from (f"{name}({key}=)" for key in Request.__annotations__)
        elif argument.name != "self":
            default = "" if argument.default is argument.empty else repr(argument.default)
            where = "" if argument.kind == argument.KEYWORD_ONLY else f"{place}: "
            yield f"{name}({where}{argument.name}={default})"


def python_api():
    for name in condor_mpi.__all__:
        thing = getattr(condor_mpi, name)
        if inspect.isfunction(thing):
            yield from _arguments(name, thing)
        elif issubclass(thing, Exception):
            yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-3])
        elif dataclasses.is_dataclass(thing):  # these fields are also those of --json
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
        for member, value in vars(thing).items():
            made_by_hand = member == "__init__" and not dataclasses.is_dataclass(thing)
            public = made_by_hand or not member.startswith("_")
            if isinstance(value, property):
                yield f"{name}.{member}"
            elif inspect.isfunction(value) and public:
                yield from _arguments(f"{name}.{member}", value)


def command_line():
    run_options = {option.name for option in OPTIONS}
    yield from (f"run option {o.name} {o.short}".strip() for o in OPTIONS)
    actions = [["pool", action] for action in _candidates(["pool"], "")]
    for words in (*([name] for name in command_sources()), *actions):
        yield (command := " ".join(["condor-mpi", *words]))
        flags = set(_candidates(words, "-")) - {"--help"}
        short = dict(re.findall(r"(?m)^  (-\w)[^,\n]*, (--[\w-]+)", _help(words)))
        if "--grace" in flags and "--keep-dir" in flags:
            flags -= run_options
        yield from (f"{command} {flag}" for flag in sorted(flags))
        yield from (f"{command} {one} is {flag}" for one, flag in short.items() if flag in flags)


def documented():
    """Names that only a run would show. The manual is what promises them."""
    docs = CLONE / "docs"
    manual = "".join(page.read_text() for page in docs.glob("*.md") if page.stem != "testing")
    names = r"\b(?:CONDOR_MPI_[A-Z_]+|CondorMpi(?!Error)\w+|condor-mpi-(?:bcast|gather))"
    yield from sorted(set(re.findall(names, manual)))
    submitting = (docs / "api.md").read_text().partition("| Member | Gives |")[2].split("\n\n")[0]
    yield from (f"Submission.{name}" for name in re.findall(r"`(\w+)`(?=,| \| )", submitting))
    table = (docs / "compatibility.md").read_text().partition("## JSON")[2].partition("\n## ")[0]
    for command, fields in re.findall(r"(?m)^\| `([a-z ]+)`[^|]*\| (.*) \|$", table):
        yield from (f"{command} --json: {name}" for name in re.findall(r"`(\w+)`", fields))


def items():
    return list(dict.fromkeys([*python_api(), *command_line(), *documented()]))


if __name__ == "__main__":
    print(*items(), sep="\n")
