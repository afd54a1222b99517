"""What a pool is made of. It is saved with the pool, for the commands that come later."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from condor_mpi.pool.account import Account, pool_account
from condor_mpi.pool.progress import Progress
from condor_mpi.pool.software.htcondor import Release, find_htcondor
from condor_mpi.pool.software.mpi import Mpi, find_mpi

DEFAULT_NODES = 3
DEFAULT_CPUS = 1


@dataclass(frozen=True)
class Plan:
    account: Account
    htcondor: Release
    htcondor_version: str
    mpi: Mpi
    nodes: int = DEFAULT_NODES
    cpus: int = DEFAULT_CPUS
    """Of each node."""

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str, indent=2)

    @classmethod
    def from_json(cls, text: str) -> Plan:
        saved = json.loads(text)
        account, htcondor, mpi = saved["account"], saved["htcondor"], saved["mpi"]
        owner = account["owner"] and tuple(account["owner"])
        return cls(
            Account(account["name"], tuple(account["enter"]), owner),
            Release(Path(htcondor["prefix"]), htcondor["fetched"]),
            saved["htcondor_version"],
            Mpi(Path(mpi["prefix"]), mpi["fetched"]),
            saved["nodes"],
            saved["cpus"],
        )


def make_plan(progress: Progress, mpi_prefix: str | None) -> Plan:
    """Find what a pool of the default shape needs, and fetch what is missing."""
    account = pool_account()
    mpi = find_mpi(mpi_prefix, progress) if mpi_prefix is not None else None  # refuse it early
    htcondor = find_htcondor(progress)
    mpi = mpi or find_mpi(None, progress)
    return Plan(account, htcondor, htcondor.version(), mpi)
