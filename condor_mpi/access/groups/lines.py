"""The lines of a submit file that make a cluster of vanilla jobs one job."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Collection
from contextlib import suppress

from condor_mpi.access.submit_file.restarts import STARTS, restart_policy
from condor_mpi.model.errors import UsageError
from condor_mpi.model.groups import timing
from condor_mpi.model.groups.attributes import (
    DEFERRED_UNTIL,
    HOLD_REASON,
    LEAVES,
    NOT_BEFORE,
    REMOVES_OTHERS,
    RETURNS,
    SIZE,
)

AFTER_BACK_OFF = f"time() >= (MY.{NOT_BEFORE} ?: 0)"
IN_TURN = f"time() >= (MY.{DEFERRED_UNTIL} ?: 0)"
NOT_STARTED = (
    "condor-mpi: a member could not start, as on a host without Python or chirp; see its error file"
)
_MOST_STARTS = 5
_NOT_FOR_GROUPS = (
    "max_retries", "retry_until", "success_exit_code", "checkpoint_exit_code",
    "next_job_start_delay", "max_materialize", "max_idle",
)  # fmt: skip


def policy(size: int | str) -> dict[str, str]:
    """The lines that decide whether a member that exits leaves the queue, goes back or is held.

    `model/groups/attributes.py` explains the attributes. The caller must also put `AFTER_BACK_OFF`
    into the job's requirements.
    """
    this_start = "JobCurrentStartDate"
    # A member that is killed before it could set either is lost like any other, and starts again.
    stays = f"(!ExitBySignal || NumJobStarts >= {STARTS})"
    return {
        "want_io_proxy": "true",
        f"MY.{SIZE}": str(size),
        f"MY.{REMOVES_OTHERS}": '"ClusterId == $(Cluster)"',
        "on_exit_remove": f"{LEAVES} =?= {this_start}",
        "on_exit_hold": f"{LEAVES} =!= {this_start} && {RETURNS} =!= {this_start} && {stays}",
        "on_exit_hold_reason": f'{HOLD_REASON} ?: "{NOT_STARTED}"',
    }


def start_limit(also: str = "") -> dict[str, str]:
    """The lines that hold a member that HTCondor keeps failing to start, as in a broken image.

    The limit ends once the wrapper has sent the member back to the queue, so tries do not count.
    """
    return restart_policy(_MOST_STARTS, also, only_if=f"{RETURNS} =?= undefined")


def _plain(key: str) -> str:
    """Reduce a submit file's key and the attribute that it sets to the same spelling."""
    return key.lower().removeprefix("+").removeprefix("my.").replace("_", "")


def refuse_own_policy(keys: Collection[str]) -> None:
    """Refuse the user's submit lines that would override the group's policy."""
    ours = {_plain(key) for key in (*policy(0), *_NOT_FOR_GROUPS)}
    for key in keys:
        if _plain(key) in ours:
            raise UsageError(
                f"--append {key}: that would keep the members from acting as one job.",
                next_step="leave it out. --max-restarts limits a group's restarts.",
            )


def streams(output: str, error: str, keeps_errors: bool) -> dict[str, str]:
    """The `output` and `error` lines, such that no member overwrites node 0's files.

    A name that has the member's number is used as it is. Otherwise only node 0 gets the file, and
    the others write to /dev/null. With `keeps_errors`, the others' stderr goes to NAME.N instead.
    """
    lines = {}
    for key, name in (("output", output), ("error", error)):
        if re.search(r"(?i)\$\((node|process|procid)\)", name) or name == "/dev/null":
            lines[key] = name
        elif key == "error" and keeps_errors:
            lines.update(error_0=name, error_others="$(error_0).$(ProcId)")
            lines[key] = "$(error_$(ProcId):$(error_others))"
        else:
            lines.update({f"{key}_0": name, key: f"$({key}_$(ProcId):/dev/null)"})
    return lines


def default_timeout() -> int:
    """The default length of a try at gathering, from how often HTCondor hands out slots.

    The *negotiator* does that, and knows its interval best. If it does not answer, the local
    configuration is used.
    """
    for where in (["-negotiator"], []):
        with suppress(OSError, subprocess.SubprocessError):
            command = [shutil.which("condor_config_val") or "", *where, "NEGOTIATOR_INTERVAL"]
            said = subprocess.run(command, capture_output=True, text=True, timeout=3, check=True)
            return timing.default_timeout(said.stdout.strip())
    return timing.default_timeout("")
