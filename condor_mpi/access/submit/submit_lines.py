"""The user's own submit lines, from `--append`, and how they are joined with ours."""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.access.submit_file import restarts
from condor_mpi.access.submit_file.syntax import QUEUE, Statement, statements
from condor_mpi.model.errors import UsageError
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import shown

# The keys that the user may not set, each with what to do instead.
_OURS = {
    "universe": "leave it out",
    "executable": "name the program after the options",
    "arguments": "give the arguments after the program",
    "machine_count": "use -N",
    "request_cpus": "use -c",
    "request_memory": "use --memory",
    "should_transfer_files": "leave it out, or use --shared-fs",
    "transfer_input_files": "use --input",
    "preserve_relative_paths": "leave it out",
    "initialdir": "change to that directory first",
    "output_destination": "leave it out; output returns to the access point",
    QUEUE: "leave it out",
}


def own_lines(lines: Sequence[str]) -> dict[str, Statement]:
    """Parse the user's lines, and return them by key. Those that `submit` sets are refused."""
    found = {}
    for one in statements("\n".join(lines).replace("\r\n", "\n")):
        if one.key in _OURS:
            raise UsageError(
                f"--append {shown(one.lines[0])}: `submit` sets this itself.",
                next_step=f"{_OURS[one.key]}.",
            )
        if one.key and not one.lines[-1].rstrip().endswith("\\"):
            found[one.key] = one
        elif one.lines[0].strip()[:1] not in ("", "#"):
            raise UsageError(f"--append {shown(one.lines[0])}: write it as 'key = value'.")
    return found


def take(own: dict[str, Statement], key: str) -> str:
    """Remove the user's line with this key, and return its value; empty if there is none."""
    return own.pop(key).value if key in own else ""


def policy_lines(options: RunOptions, own: dict[str, Statement]) -> dict[str, str]:
    """The lines that limit a job's restarts, and that requeue it to go on from a checkpoint.

    A user's line with the same key would replace ours. So it is taken out of `own` and joined in.
    """
    starts = restarts.CHECKPOINTING_STARTS if options.checkpoint else restarts.STARTS
    hold = take(own, "periodic_hold")
    lines = restarts.restart_policy(max(starts, 2 * options.max_restarts), hold)
    # HTCondor removes a job if either its retry rule or on_exit_remove says so.
    if options.checkpoint and not own.keys() & {"max_retries", "retry_until"}:
        remove = take(own, "on_exit_remove")
        requeue = restarts.REQUEUE
        lines["on_exit_remove"] = f"({requeue}) && ({remove})" if remove else requeue
    return lines
