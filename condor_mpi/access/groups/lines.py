"""The lines of a submit file that make a cluster of vanilla jobs one job."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Collection
from contextlib import suppress

from condor_mpi.access.submit_file.submit_text import restart_policy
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
    """The requirements must also hold `AFTER_BACK_OFF`."""
    this_start = "JobCurrentStartDate"
    return {
        "want_io_proxy": "true",
        f"MY.{SIZE}": str(size),
        f"MY.{REMOVES_OTHERS}": '"ClusterId == $(Cluster)"',
        "on_exit_remove": f"{LEAVES} =?= {this_start}",
        "on_exit_hold": f"{LEAVES} =!= {this_start} && {RETURNS} =!= {this_start}",
        "on_exit_hold_reason": f'{HOLD_REASON} ?: "{NOT_STARTED}"',
    }


def start_limit(also: str = "") -> dict[str, str]:
    """For a member that HTCondor cannot start, as in a broken image. Tries do not count."""
    return restart_policy(_MOST_STARTS, also, only_if=f"{RETURNS} =?= undefined")


def _plain(key: str) -> str:
    """The same for a submit file's key and for the attribute that it sets."""
    return key.lower().removeprefix("+").removeprefix("my.").replace("_", "")


def refuse_own_policy(keys: Collection[str]) -> None:
    ours = {_plain(key) for key in (*policy(0), *_NOT_FOR_GROUPS)}
    for key in keys:
        if _plain(key) in ours:
            raise UsageError(
                f"--append {key}: that would keep the members from acting as one job.",
                next_step="leave it out. --max-restarts limits a group's restarts.",
            )


def streams(output: str, error: str, keeps_errors: bool) -> dict[str, str]:
    """Members that shared a file would overwrite node 0's, unless its name has their number."""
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
    """The negotiator knows its interval best, but need not tell us."""
    for where in (["-negotiator"], []):
        with suppress(OSError, subprocess.SubprocessError):
            command = [shutil.which("condor_config_val") or "", *where, "NEGOTIATOR_INTERVAL"]
            said = subprocess.run(command, capture_output=True, text=True, timeout=3, check=True)
            return timing.default_timeout(said.stdout.strip())
    return timing.default_timeout("")
