"""Source the --setup scripts with bash, and take the environment and the limits that they leave."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.launch.limits import Limits, parse_limits
from condor_mpi.model.launch.variables import SHELL_VARIABLES, THREAD_VARIABLES
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import format_duration, shown
from condor_mpi.node.scratch import Scratch
from condor_mpi.process.children import capture, inherited_limits
from condor_mpi.process.procfs import parse_environment
from condor_mpi.process.program import which

_PREAMBLE = """
if ! type module >/dev/null 2>&1; then
    for _condor_mpi in /etc/profile.d/{modules,lmod,z00_lmod}.sh \\
        /usr/share/{modules,Modules,lmod/lmod}/init/bash; do
        if [ -r "$_condor_mpi" ]; then . "$_condor_mpi" >/dev/null 2>&1; break; fi
    done
fi
"""
# Not `. FILE || exit`, under which a script's own `set -e` would do nothing.
_SOURCE = """
echo {number} >|{folder}/current
. {path}
_condor_mpi=$?; [ "$_condor_mpi" = 0 ] || exit "$_condor_mpi"
"""
_MOST_PRINTED = 4000


def read_script(path: str) -> str:
    """The text of a setup script, however its editor ended the lines."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return file.read()
    except OSError as error:
        raise CondorMpiError(f"--setup {shown(path)}: {error.strerror}.") from error


def run_setup(
    carried: Sequence[tuple[str, str]],
    options: RunOptions,
    workdir: str,
    scratch: Scratch,
    job: dict[str, str],
    chosen: set[str],
) -> tuple[str, Limits]:
    """Source the scripts. Returns the end of what they printed, and the limits that they changed.

    `carried` holds the name and text of each script inside the wrapper. Two arguments are updated:
    `job`, the job's environment, and `chosen`, the names of the variables that the user has set.
    """
    folder, scripts = scratch.subfolder("setup"), [(name, text, "") for name, text in carried]
    for name in options.setup:
        scripts.append((name, read_script(path := os.path.join(workdir, name)), path))
    quoted = shlex.quote(folder)
    commands = [f"exec >{quoted}/log 2>&1", _PREAMBLE]
    for number, (name, text, path) in enumerate(scripts):
        data = text.encode(errors="surrogateescape")
        # Source a copy only if we must. The original can find the files beside it.
        if not path or _read(path) != data:
            path = f"{scratch.subfolder(f'setup/{number}')}/{os.path.basename(name)}"
            with open(path, "wb") as file:
                file.write(data)
        commands.append(_SOURCE.format(number=number, folder=quoted, path=shlex.quote(path)))
    commands.append(f'{{ builtin umask; builtin echo "$(</proc/$$/limits)"; }} >|{quoted}/limits')
    commands.append(f"unset _condor_mpi; /usr/bin/env -0 >|{quoted}/environment")
    bash = which("bash", f"{job.get('PATH', '')}:{os.defpath}")
    if not bash:
        raise CondorMpiError("--setup needs bash, which this host does not have.")
    if not os.access(job.get("HOME", ""), os.W_OK):
        job["HOME"] = scratch.subfolder("home")
    # Hide the slot's thread counts, so that we notice a script setting one to the same value.
    slots = {n: job[n] for n in THREAD_VARIABLES if n in job and n not in chosen}
    before = {name: value for name, value in job.items() if name not in slots}
    # Not sh, which drops exported functions and other variables with odd names.
    argv = [bash, "-c", '"$@"; echo $?', "sh", bash, "-c", "\n".join(commands)]
    timeout, next_step, inherited = options.rendezvous_timeout * 0.9, "", inherited_limits()
    try:
        status = capture(argv, before, workdir, timeout, inherited).strip().rpartition("\n")[2]
        how = f"failed with status {status}"
        if status == "0":
            how, next_step = (
                "left the shell",
                "it is sourced; end it with return, not exit.",
            )
    except TimeoutError:
        how = f"still ran after {format_duration(timeout)}"
        next_step = "see why it hangs, or raise --rendezvous-timeout."
    said = _read(f"{folder}/log")[-_MOST_PRINTED:].decode(errors="replace").strip()
    said = re.sub(rf"{re.escape(folder)}/\d+/", "", said)
    said = re.sub(r"(?m)\n.*: line \d+: `.*'$", "", said)  # a line bash quotes may be a secret
    if not (after := parse_environment(_read(f"{folder}/environment"))):
        name = scripts[int(_read(f"{folder}/current") or 0)][0]
        evidence = f":\n{said}" if said else "."
        raise CondorMpiError(f"the setup script {shown(name)} {how}{evidence}", next_step=next_step)
    chosen.update(name for name in after if after[name] != before.get(name))
    own = {name: job[name] for name in SHELL_VARIABLES if name in job}
    job.clear()
    job.update({**slots, **{n: v for n, v in after.items() if n not in SHELL_VARIABLES}, **own})
    umask, _, table = _read(f"{folder}/limits").partition(b"\n")
    return said, parse_limits(table, int(umask, 8)).since(inherited)


def _read(path: str) -> bytes:
    if not os.path.exists(path):
        return b""
    with open(path, "rb") as file:
        return file.read()
