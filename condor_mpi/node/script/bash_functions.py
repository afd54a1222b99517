"""Exported functions that make bash call our `mpirun`, even if a script puts another on its PATH.

After `mpirun ... &`, `$!` is then a subshell that runs the function, and not the launcher. So in
the background the function passes signals on, and waits for the launch to end. It cannot `exec`,
as the subshell may have more commands to run.
"""

from __future__ import annotations

SUBSHELL_FILE = ".subshell"  # in the folder of the commands
SUBSHELL_PID = "CONDOR_MPI_SUBSHELL"  # the client cancels its launch when this parent is gone
# A subshell in the background ignores SIGQUIT, or under `set -m` leads a process group. We leave
# alone one that has jobs or traps of its own, since we would change its `$!` and its traps.
# Until a subshell changes some trap, `trap -p` shows those of its parent.
SUBSHELL_TEXT = r"""
local _cm_self=$BASHPID _cm_ignored _cm_client _cm_exit= _cm_woken=1 _cm_status
if ! {
    [[ $(</proc/$_cm_self/status) =~ SigIgn:.[0-9a-f]*[4567cdef]$'\n' ]] || kill -0 -- -$_cm_self
} 2>/dev/null || {
    trap - RTMAX
    _cm_ignored=$(trap -p TERM INT HUP USR1 USR2)
    [[ $(jobs -p) || $_cm_ignored == *"trap -- '"[!\']* ]]
} 2>/dev/null; then
    "$@"
    return
fi
CONDOR_MPI_SUBSHELL=$_cm_self "$@" <&0 &
{
    _cm_client=$!
    trap '' USR1 USR2
    trap '_cm_exit=143 _cm_woken=1; kill $_cm_client || :' TERM
    trap '_cm_exit=130 _cm_woken=1; kill $_cm_client || :' INT
    trap '_cm_exit=129 _cm_woken=1; kill $_cm_client || :' HUP
    while [[ $_cm_woken ]]; do
        _cm_woken= _cm_status=0
        wait $_cm_client || _cm_status=$?
    done
    trap - TERM INT HUP USR1 USR2
    eval "$_cm_ignored"
    [[ ! $_cm_exit ]] || exit $_cm_exit
    return $_cm_status
} 2>/dev/null
"""


def variables(folder: str) -> dict[str, str]:
    """The variables that define the functions, for the commands in `folder`."""
    found = {"CONDOR_MPI_COMMANDS": folder}
    for name in ("mpirun", "mpiexec", "srun"):
        call = f'"$CONDOR_MPI_COMMANDS/{name}" "$@"'
        found[f"BASH_FUNC_{name}%%"] = (
            f'() {{ if [ "$BASHPID" = $$ ]; then {call}; '
            f'else . "$CONDOR_MPI_COMMANDS/{SUBSHELL_FILE}" {call}; fi; }}'
        )
    return found
