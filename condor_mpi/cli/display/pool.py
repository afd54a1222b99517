"""What `pool` and `demo` both print."""

from __future__ import annotations

from condor_mpi.pool.plan import Plan


def software(plan: Plan) -> dict[str, object]:
    """Say which HTCondor and which MPI a pool uses, for JSON."""
    return {
        "htcondor": {
            "version": plan.htcondor_version,
            "prefix": str(plan.htcondor.prefix),
            "fetched": plan.htcondor.fetched,
        },
        "mpi": {"prefix": str(plan.mpi.prefix), "fetched": plan.mpi.fetched},
    }


def describe_software(plan: Plan) -> str:
    origin = {True: "fetched to", False: "installed in"}
    return (
        f"  HTCondor {plan.htcondor_version}, {origin[plan.htcondor.fetched]}"
        f" {plan.htcondor.prefix}\n  MPI {origin[plan.mpi.fetched]} {plan.mpi.prefix}"
    )
