"""Find and use a pool: its environment, its tools, its slots and its jobs."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.pool import control
from condor_mpi.pool.commands import quote_end, run
from condor_mpi.pool.folders import state_folder
from condor_mpi.pool.plan import Plan

STANDING_FOLDER = "pool"
PLAN_FILE = "plan.json"  # appears when the standing pool is ready
_JOB_STATES = ("idle", "running", "removed", "completed", "held", "transferring", "suspended")


@dataclass(frozen=True)
class Slot:
    name: str
    cpus: int
    busy: bool


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    nodes: int
    command: str


def overriding_variables() -> list[str]:
    """Name the variables in our environment that would win over the pool's configuration."""
    return sorted(
        name
        for name in os.environ
        if name.upper().startswith("_CONDOR_")
        or name in ("CONDOR_IDS", "CONDOR_INHERIT", "CONDOR_PRIVATE_INHERIT")
    )


@dataclass(frozen=True)
class Pool:
    folder: Path
    plan: Plan

    @property
    def config(self) -> Path:
        return self.folder / "condor_config"

    @property
    def bin(self) -> Path:
        return self.folder / "bin"

    def variables(self) -> dict[str, str]:
        """Return what a shell must set to use the pool and its MPI."""
        path = os.get_exec_path()
        mpi = str(self.plan.mpi.mpirun.parent)
        # Moving /usr/bin to the front would change which Python the user gets.
        first = next((folder for folder in path if Path(folder, "mpirun").exists()), None)
        front = [str(self.bin)] if first == mpi else [str(self.bin), mpi]
        return {
            "CONDOR_CONFIG": str(self.config),
            "PATH": os.pathsep.join(front + [folder for folder in path if folder not in front]),
        }

    def environment(self) -> dict[str, str]:
        """Return our own environment, aimed at this pool alone."""
        overriding = overriding_variables()
        kept = {name: value for name, value in os.environ.items() if name not in overriding}
        return {**kept, **self.variables()}

    def tool(self, name: str, *arguments: str, cwd: Path | None = None) -> str:
        """Run one of HTCondor's commands against this pool, and return its stdout."""
        return run([str(self.bin / name), *arguments], env=self.environment(), cwd=cwd)

    def ads(self, tool: str, attributes: str, *arguments: str) -> list[dict[str, Any]]:
        """Ask condor_status, condor_q or condor_history for comma-separated attributes."""
        text = self.tool(tool, *arguments, "-json", "-attributes", attributes)
        ads: list[dict[str, Any]] = json.loads(text.strip() or "[]")
        return ads

    def slots(self) -> list[Slot]:
        ads = self.ads("condor_status", "Name,SlotID,Cpus,Activity")
        ads.sort(key=lambda ad: int(ad["SlotID"]))
        return [Slot(ad["Name"], ad["Cpus"], ad["Activity"] != "Idle") for ad in ads]

    def jobs(self) -> list[Job]:
        ads = self.ads("condor_q", "ClusterId,ProcId,JobStatus,MaxHosts,Cmd")
        ads.sort(key=lambda ad: (ad["ClusterId"], ad["ProcId"]))
        return [
            Job(
                f"{ad['ClusterId']}.{ad['ProcId']}",
                _JOB_STATES[ad["JobStatus"] - 1],
                ad.get("MaxHosts", 1),
                ad["Cmd"],
            )
            for ad in ads
        ]

    def log_ends(self, *names: str) -> str:
        return quote_file_ends(self.folder / "log" / name for name in names)


def standing_pool() -> Pool | None:
    """Return the pool that `condor-mpi pool up` has started, if it is up."""
    folder = state_folder() / STANDING_FOLDER
    if not control.is_kept(folder):
        return None
    try:
        return Pool(folder, Plan.from_json((folder / PLAN_FILE).read_text()))
    except FileNotFoundError:
        return None
    except (KeyError, TypeError, ValueError):
        raise CondorMpiError(
            f"cannot read {folder / PLAN_FILE}; another release of condor-mpi may have written it.",
            next_step="run `condor-mpi pool down`, then `condor-mpi pool up`.",
        ) from None


def quote_file_ends(paths: Iterable[Path]) -> str:
    """Quote the last lines of each file, but skip those that are empty or cannot be read."""
    ends = {path.name: quote_file_end(path) for path in paths}
    return "".join(f"  The end of {name}:\n{end}\n" for name, end in ends.items() if end)


def quote_file_end(path: Path) -> str:
    try:
        return quote_end(path.read_text(errors="replace"))
    except OSError:
        return ""
