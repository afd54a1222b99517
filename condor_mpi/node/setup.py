"""Source the --setup scripts with bash, and take the environment that they leave."""

from __future__ import annotations

import os

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.values import shown
from condor_mpi.node.context import Context
from condor_mpi.node.machinery import parse_environment
from condor_mpi.process.children import capture
from condor_mpi.process.program import which

# Each script leaves a mark when it starts, and the last step writes the environment.
_SOURCE_ALL = """
_condor_mpi_folder=$1 _condor_mpi_count=$2
set --
trap 'echo $? >"$_condor_mpi_folder/status"' EXIT
if ! type module >/dev/null 2>&1; then
    for _condor_mpi in /etc/profile.d/{modules,lmod,z00_lmod}.sh \\
        /usr/share/{modules,Modules,lmod/lmod}/init/bash; do
        if [ -r "$_condor_mpi" ]; then . "$_condor_mpi" >/dev/null 2>&1; break; fi
    done
fi
for ((_condor_mpi = 0; _condor_mpi < _condor_mpi_count; _condor_mpi++)); do
    echo $_condor_mpi >|"$_condor_mpi_folder/current"
    . "$_condor_mpi_folder/$_condor_mpi/"*
    _condor_mpi_status=$?
    [ $_condor_mpi_status = 0 ] || exit $_condor_mpi_status
done
/usr/bin/env -0 >"$_condor_mpi_folder/environment"
"""
_THE_SHELLS = ("PWD", "OLDPWD", "SHLVL", "_")


def read_script(path: str) -> str:
    """The text of a setup script, however its editor ended the lines."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return file.read()
    except OSError as error:
        raise CondorMpiError(f"--setup {shown(path)}: {error.strerror}.") from error


def run_setup(context: Context) -> None:
    workdir, job = context.site.workdir, context.environment
    named = [(path, read_script(os.path.join(workdir, path))) for path in context.options.setup]
    scripts, folder = [*context.setups, *named], context.subfolder("setup")
    for number, (name, text) in enumerate(scripts):
        copy = f"{context.subfolder(f'setup/{number}')}/{os.path.basename(name).lstrip('.')}"
        with open(copy, "wb") as file:
            file.write(os.fsencode(text))
    bash = which("bash", f"{job.get('PATH', '')}:{os.defpath}")
    if not bash:
        raise CondorMpiError("--setup needs bash, which this host does not have.")
    if not os.access(job.get("HOME", ""), os.W_OK):
        job["HOME"] = context.subfolder("home")
    log = f"{folder}/log"
    argv = [bash, "-c", f'exec >"$1/log" 2>&1\n{_SOURCE_ALL}', "bash", folder, str(len(scripts))]
    capture(
        ["/bin/sh", "-c", '"$@"; :', "sh", *argv], job, workdir, context.options.rendezvous_timeout
    )
    after = parse_environment(_read(f"{folder}/environment"))
    if not after:
        name = scripts[int(_read(f"{folder}/current") or 0)][0]
        status = _read(f"{folder}/status").decode().strip()
        how = f"failed with status {status}" if status not in ("", "0") else "left the shell"
        said = _read(log)[-2000:].decode(errors="replace").strip()
        for number in range(len(scripts)):
            said = said.replace(f"{folder}/{number}/", "")
        raise CondorMpiError(
            f"the setup script {shown(name)} {how}" + (f":\n{said}" if said else ".")
        )
    context.chosen_variables.update(name for name in after if after[name] != job.get(name))
    context.environment = {
        **{name: value for name, value in after.items() if name not in _THE_SHELLS},
        **{name: job[name] for name in _THE_SHELLS if name in job},
    }


def _read(path: str) -> bytes:
    if not os.path.exists(path):
        return b""
    with open(path, "rb") as file:
        return file.read()
