"""The run options with which the wrapper does what the old script did with its arguments."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from condor_mpi.access.submit_file.old_script import OldScript, Ranks
from condor_mpi.model.ads import split_list, split_words
from condor_mpi.model.commands import LAUNCHERS
from condor_mpi.model.commands.job_script import LONGEST, JobScript
from condor_mpi.model.errors import UsageError
from condor_mpi.model.values import plural, shown
from condor_mpi.process.program import start_of

CANNOT_TELL = "import cannot tell how many ranks the old script started"


class OldJob(NamedTuple):
    """The job that is imported. `values` has its submit file's values, with macros replaced."""

    script_name: str
    script: str  # empty if it could not be read
    folder: str  # where its relative paths start
    values: Mapping[str, str]
    cpus: str  # request_cpus as it was typed; empty if it is not one number or macro
    blocks: int  # the number of queue statements


def options_for(job: OldJob, command: Sequence[str]) -> tuple[str, str]:
    """Return the run options to put in front of the arguments, and a note about them.

    Raises UsageError if the user must convert the arguments by hand.
    """
    getenv = job.values.get("getenv", "false").lower() not in ("false", "no", "f", "0")
    script = OldScript(job.script, _environment(job.values.get("environment", "")), getenv)
    if os.path.basename(command[0]) in LAUNCHERS:
        return "--script", "with --script, mpirun starts ranks on the job's nodes."
    launching = [
        bool(JobScript("", read(os.path.join(job.folder, word))).launches()) for word in command[:2]
    ]
    looks_like_a_pair = launching == [False, True] and command[0].endswith("sh")
    if command[1:] and (script.sources_first_argument or looks_like_a_pair):
        return "--script --setup", (
            f"{shown(command[0])} is sourced on every node, and {shown(command[1])} runs once. "
            f"{CANNOT_TELL}. An mpirun with no -n now starts {_size(job, job.cpus)}. Remove any "
            "call of the old script's own functions."
        )
    if script.sources_first_argument or script.own_program:
        does = f"starts {shown(script.own_program)}" if script.own_program else "sources it"
        raise UsageError(
            f"The old script does not run its first argument as the MPI program; it {does}.",
            next_step="name the MPI program first in `arguments`, with its own arguments and "
            "with -n or --ranks-per-node in front.",
        )
    if script.more_words and script.ranks(job.cpus):
        raise UsageError(
            f"The old script's mpirun line also has `{' '.join(script.more_words)}`.",
            next_step="carry that over to `arguments`, `input` or `output`, and start the "
            "arguments with -n or --ranks-per-node.",
        )
    return _layout(job, script)


def _layout(job: OldJob, script: OldScript) -> tuple[str, str]:
    """The options that start as many ranks as the old script did, or a guess, and a note."""
    ranks = script.ranks(job.cpus)
    if ranks:
        note = f"as before, the job runs {_size(job, ranks.per_node, ranks.in_all)}."
    else:
        one = script.hybrid or re.search(r"(?i)mp[12]script", job.script_name)
        ranks = Ranks("1" if one else job.cpus)
        why = (
            "its mpirun line is too complex to read" if job.script else "it is not here to be read"
        )
        note = (
            f"{CANNOT_TELL}, as {why}. The job now runs {_size(job, ranks.per_node)}. "
            "Change that with --ranks-per-node."
        )
    if ranks.in_all:
        return f"-n {ranks.in_all}", note
    options = f"--ranks-per-node {ranks.per_node}" if ranks.per_node else ""
    if script.hybrid and job.cpus:
        options += f" --threads-per-rank {job.cpus}"
        note += " As with USE_OPENMP=true, each has a thread per CPU."
    return options, note


def _size(job: OldJob, per_node: str, in_all: str = "") -> str:
    """The job's number of ranks in words, for a note."""

    def ranks(count: str) -> str:
        return plural(int(count), "rank") if count.isdecimal() else f"{count} ranks"

    nodes = job.values.get("machine_count", "")
    if in_all or not per_node:
        return ranks(in_all) if in_all else "one rank for each requested CPU"
    if per_node.isdecimal() and nodes.isdecimal() and job.blocks <= 1:
        return f"{ranks(str(int(nodes) * int(per_node)))}, {per_node} on each node"
    return f"{ranks(per_node)} on each node"


def read(path: str) -> str:
    return start_of(path, LONGEST).decode(errors="replace")


def _environment(value: str) -> dict[str, str]:
    """Parse the value of `environment`: quoted with blanks between, or bare with semicolons."""
    words = split_words(value[1:-1].replace('""', '"')) if value[:1] == '"' else value.split(";")
    pairs = (word.strip().partition("=") for word in words)
    return {name: text for name, equals, text in pairs if equals and name.isidentifier()}


def unsent(job: OldJob, program: str) -> str:
    """Return a note if the nodes will lack the program, and otherwise an empty text."""
    lists = (job.values.get(key, "") for key in ("transfer_input_files", "transfer_input_file"))
    sent = [name for names in lists for name in split_list(names)]
    top = os.path.normpath(program).partition("/")[0]
    may_be_there = (
        job.values.get("should_transfer_files", "").lower() == "no"
        or os.path.isabs(program)
        or "$" in program
        or any("$" in name or re.search(r"(^|/)\.?/?$", name) for name in sent)
        or any(top in (os.path.basename(n), os.path.normpath(n).split("/")[0]) for n in sent)
        or ("/" not in program and shutil.which(program) and not read(f"{job.folder}/{program}"))
    )
    if may_be_there:
        return ""
    return (
        f"{shown(program)} is not in transfer_input_files. Add it there, unless the nodes share "
        "this directory or have the program on their PATH."
    )
