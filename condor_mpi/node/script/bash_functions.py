"""Exported functions that make bash call our `mpirun`, even if a script puts another on its PATH.

After `mpirun ... &`, `$!` is then a subshell that runs the function, and not the launcher. So in
the background the function passes signals on, and waits for the launch to end. It cannot `exec`,
as the subshell may have more commands to run. For their sake it leaves the shell's state as it was.
"""

from __future__ import annotations

SUBSHELL_PID = "CONDOR_MPI_SUBSHELL"  # the client cancels its launch when this parent is gone
# Whether shell $1 is a subshell in the background that has no handler for these signals.
# Such a subshell ignores SIGQUIT, or under `set -m` leads a process group.
# Until it changes some trap, `trap -p` shows those of its parent.
# It must also be able to open the descriptors that `_FORWARD` uses.
_SHOULD_FORWARD = r"""
[ "$1" != $$ ] &&
    { [[ $(<"/proc/$1/status") == *SigIgn:????????????????[4567cdef]* ]] || kill -0 -- "-$1"; } &&
    true 98>&1 99>&1 &&
    trap - RTMAX &&
    [[ $(trap -p TERM INT HUP USR1 USR2) != *"trap -- '"[!\']* ]]
"""
# Runs the command that follows $1. Bash runs no trap while it waits for a command, and `&` would
# change `$!`. So the shell itself reads from a pipe, which stays open until the command ends.
# That needs `lastpipe`, which in turn needs `set +m`.
_FORWARD = r"""
local _cm_client _cm_line _cm_ignored _cm_exit _cm_status _cm_restore=:
{
    shopt -q lastpipe || _cm_restore='shopt -u lastpipe'
    [[ $- != *m* ]] || _cm_restore+='; set -m'
    shopt -s lastpipe
    set +m
    _cm_ignored=$(set +o posix; trap -p TERM INT HUP USR1 USR2)
    trap '_cm_exit=143; kill "${_cm_client-}" 2>/dev/null || :' TERM
    trap '_cm_exit=130; kill "${_cm_client-}" 2>/dev/null || :' INT
    trap '_cm_exit=129; kill "${_cm_client-}" 2>/dev/null || :' HUP
    trap 'kill -USR1 "${_cm_client-}" 2>/dev/null || :' USR1
    trap 'kill -USR2 "${_cm_client-}" 2>/dev/null || :' USR2
    eval "$_cm_ignored"
} 2>/dev/null
{
    ! {
        echo "$BASHPID"
        unset _cm_restore _cm_ignored
        CONDOR_MPI_SUBSHELL=$1 exec "${@:2}" 99>&1 >&98 98>&-
    } | while IFS= read -r _cm_line || [ $? -gt 128 ]; do
        [ -z "${_cm_client-}" ] && _cm_client=${_cm_line-} &&
            [ -n "${_cm_exit-}" ] && kill "$_cm_client"
    done 2>/dev/null
    _cm_status=${PIPESTATUS[0]}
} 98>&1
{
    trap - TERM INT HUP USR1 USR2
    eval "$_cm_ignored"
    eval "$_cm_restore"
} 2>/dev/null
[ -z "${_cm_exit-}" ] || exit "$_cm_exit"
return "$_cm_status"
"""
_CALL = r"""
if { _condor_mpi_should_forward "$BASHPID"; } 2>/dev/null
then _condor_mpi_forward "$BASHPID" "$CONDOR_MPI_COMMANDS/NAME" "$@"
else "$CONDOR_MPI_COMMANDS/NAME" "$@"
fi
"""


def variables(folder: str) -> dict[str, str]:
    """The variables that define the functions, for the commands in `folder`."""
    bodies = {name: _CALL.replace("NAME", name) for name in ("mpirun", "mpiexec", "srun")}
    bodies.update(_condor_mpi_should_forward=_SHOULD_FORWARD, _condor_mpi_forward=_FORWARD)
    functions = {f"BASH_FUNC_{name}%%": f"() {{ {body} }}" for name, body in bodies.items()}
    return {**functions, "CONDOR_MPI_COMMANDS": folder}
