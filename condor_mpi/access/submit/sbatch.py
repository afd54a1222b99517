"""Take a job script's #SBATCH lines as defaults for `submit`."""

from __future__ import annotations

import re

from condor_mpi.access.submit.request import Request
from condor_mpi.model.commands import slurm
from condor_mpi.model.commands.job_script import JobScript
from condor_mpi.model.errors import UsageError
from condor_mpi.model.options import resolve, split_command
from condor_mpi.model.values import parse_count, some

_OF_THE_SIZE = {
    "nodes": "",
    "ntasks": "--ranks",
    "ntasks-per-node": "--ranks-per-node",
    "cpus-per-task": "--threads-per-rank",
}


def with_directives(
    request: Request, script: JobScript, is_task: bool = False
) -> tuple[Request, list[str]]:
    """Return the request with the script's #SBATCH options filled in, and notes for the user.

    The caller's own choices win. If the caller gives the nodes, the CPUs or the ranks, all of the
    script's options for the job's size are ignored.
    """
    own = resolve(split_command(request.get("options", ()))[0])
    sized = request.get("nodes") or request.get("cpus") or own.ranks or own.ranks_per_node
    new, options = request.copy(), list[str]()
    applied: list[slurm.Directive] = []
    left: list[slurm.Directive] = []
    for directive in slurm.directives(script, is_task):
        name, value = directive
        overruled = sized if name in _OF_THE_SIZE else name == "time" and own.time_limit
        try:
            done = not overruled and _apply(name, value, request, new, options)
        except ValueError as error:
            raise UsageError(f"{script.name} has `#SBATCH {directive}`: {error}.") from None
        (applied if done else left).append(directive)
    if applied and not (sized or new.get("nodes") or "--ranks" in options):
        new["nodes"] = 1  # as for sbatch
    new["options"] = [*options, *request.get("options", ())]
    taken = [f"these #SBATCH options are applied: {some(applied, 20)}."] if applied else []
    return new, [*taken, *slurm.not_applied(script, left)]


def _apply(name: str, value: str, given: Request, new: Request, options: list[str]) -> bool:
    """Put one #SBATCH option into `new` or `options`, and return whether it was used."""
    if name == "nodes":
        new["nodes"] = parse_count(value.partition("-")[0], 1, 100_000)
    elif name in _OF_THE_SIZE:
        options += _OF_THE_SIZE[name], str(parse_count(value))
    elif name == "time" and re.fullmatch(r"[\d:-]*[1-9][\d:-]*", value):
        options += "--time-limit", _time(value)
    elif name == "mem" and not given.get("memory") and value.strip("0"):
        new["memory"] = f"{value}M" if value.isdecimal() else value
    elif name == "job-name" and not given.get("name"):
        new["name"] = value
    elif name in ("gres", "gpus-per-node") and given.get("gpus") is None:
        if not (found := re.fullmatch(r"gpu:(\d+)" if name == "gres" else r"(\d+)", value)):
            return False
        new["gpus"] = int(found[1])
    else:
        return False
    return True


def _time(value: str) -> str:
    """Convert Slurm's time limit to ours. Without days or hours, its first number is minutes."""
    if found := re.fullmatch(r"(\d{1,9})(?::(\d\d?))?", value):
        return f"{int(found[1]) * 60 + int(found[2] or 0)}s"
    return re.sub(r":(\d)\b", r":0\1", value)
