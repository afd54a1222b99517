"""What a caller asks of `submit`, and the run options that follow from it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from condor_mpi.access.htcondor.site_options import site_options
from condor_mpi.access.job import StrPath
from condor_mpi.access.submit.carried_mpi import CarriedMpi
from condor_mpi.model.errors import UsageError
from condor_mpi.model.options import Given, resolve, split_command
from condor_mpi.model.values import parse_count, shown

# Without this, each node would deliver its own bytecode of the Python modules that were sent.
_DEFAULTS = ["--exclude", "__pycache__"]


class Request(TypedDict, total=False):
    """What `submit` and `Submission` take besides the command. Resources are per node."""

    nodes: int | None
    cpus: int | None
    memory: str | None
    disk: str | None
    gpus: int | None
    inputs: Sequence[StrPath]
    stdin: StrPath | None
    requirements: str | None
    name: str | None
    options: Sequence[str]
    append: Sequence[str]
    shared_fs: bool
    group: bool | None
    container: StrPath | None
    carry_mpi: StrPath | None
    python: str | None
    directory: StrPath | None
    inputs_may_appear: bool


def check_types(command: object, request: Mapping[str, object]) -> None:
    if unknown := request.keys() - Request.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    for name, given in {"command": command, **request}.items():
        if name in ("command", "inputs", "options", "append") and isinstance(given, str):
            raise TypeError(f"{name} is a list, as in {shlex.split(given)!r}")
        if name in ("memory", "disk") and not isinstance(given, (str, type(None))):
            raise TypeError(f'{name} is a text with its unit, as in "4G"')
        if name in ("nodes", "cpus", "gpus") and given is not None:
            try:
                parse_count(str(given), 0 if name == "gpus" else 1, 100_000)
            except ValueError as error:
                raise UsageError(f"--{name} {given}: {error}.") from None


def run_options(request: Request, directory: Path) -> tuple[list[str], CarriedMpi | None]:
    """Return the run options for the wrapper, as words, and the MPI to send with the job."""
    given, rest = split_command(request.get("options", ()))
    if rest:
        raise UsageError(f"{shown(rest[0])} is not a run option.")
    chosen, mpi = resolve(given), None
    if source := request.get("carry_mpi"):
        if request.get("shared_fs") or chosen.mpi_prefix:
            raise UsageError("--carry-mpi excludes --shared-fs and --mpi-prefix; drop one.")
        mpi = CarriedMpi(os.fspath(source), directory)
    named = directory if request.get("directory") else None
    site = [_completed(one, named, strict=False) for one in split_command(site_options())[0]]
    own = [_completed(one, named, strict=True) for one in given]
    parts = (_DEFAULTS, *site, mpi.options() if mpi else [], *own)
    return [word for words in parts for word in words], mpi


def with_variables(options: Sequence[str]) -> list[str]:
    """The same options, with the value that each `-x NAME` has here."""
    return [word for one in split_command(options)[0] for word in _completed(one, None, True)]


def _completed(given: Given, directory: Path | None, strict: bool) -> list[str]:
    """The option's words, with `--setup` relative to `directory`, and a value for `-x NAME`.

    With `strict`, a NAME that is not set here is refused.
    """
    name, text = given.option.name, str(given.value)
    if name == "--setup" and directory:
        return [name, str(directory / text)]
    if name == "--env" and "=" not in text:
        if text in os.environ:
            return [name, f"{text}={os.environ[text]}"]
        if strict:
            raise UsageError(
                f"-x {text}: there is no such variable here.",
                next_step=f"export it, or write -x {text}=VALUE.",
            )
    return given.words()
