"""Find an mpi4py that works with an MPI, for the demo's program.

Only a run shows whether they fit. An mpi4py that was built for another MPI often starts without
complaint, but each process then believes that it is the only rank.
"""

from __future__ import annotations

import importlib.util
import os
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.launch.installation import OPEN_MPI
from condor_mpi.mpi.detect import identify
from condor_mpi.pool.commands import CommandError, run
from condor_mpi.pool.plan import Plan
from condor_mpi.pool.progress import Progress
from condor_mpi.pool.software import wheels
from condor_mpi.pool.software.mpi import fetch_mpi

_PROBE = """\
import sys
try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as error:
    sys.exit(str(error))
if MPI.COMM_WORLD.allreduce(1) != 2:
    sys.exit("mpi4py and mpirun belong to different MPIs: the ranks do not see each other")
"""
_MPICH_LIBRARIES = ("libmpi.so.12", "libmpich.so.12")
_PROBE_TIMEOUT = 60
_PROBE_SETTINGS = {
    # Open MPI 4 and 5 refuse two ranks on one core, and look for ssh even on one host.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_plm_rsh_agent": "false",
    "PRTE_MCA_plm_ssh_agent": "false",
}


def bind(plan: Plan, may_replace_mpi: bool, progress: Progress) -> tuple[Plan, dict[str, str]]:
    """Return a plan whose MPI works, and the variables with which our Python then has mpi4py."""
    evidence = ""
    for variables in _candidates(plan, progress):
        try:
            with progress.step("Trying mpi4py with the MPI"):
                _probe(plan, variables)
        except CommandError as error:
            evidence = error.evidence
        else:
            return plan, variables
    problem = f"mpi4py does not work with the MPI in {plan.mpi.prefix}"
    if plan.mpi.fetched:
        remedy = "delete that folder to fetch it anew, or install an MPI and put it on PATH"
    elif may_replace_mpi:
        progress.note(f"{problem}, so the demo takes an MPICH of its own.\n{evidence}")
        return bind(replace(plan, mpi=fetch_mpi(progress)), False, progress)
    else:
        remedy = f"install an mpi4py built for it into {sys.executable}, or leave --mpi-prefix out"
    raise CondorMpiError(f"{problem}.\n{evidence}", next_step=f"{remedy}.")


def _candidates(plan: Plan, progress: Progress) -> Iterator[dict[str, str]]:
    """Yield the variables for each mpi4py to try: the installed one, and then a fetched one."""
    variables = {} if plan.mpi.fetched else _inherited("LD_LIBRARY_PATH")
    variables.update(_library(plan))
    if importlib.util.find_spec("mpi4py"):
        yield {**variables, **_inherited("HOME", "PYTHONPATH")}
    yield {**variables, "PYTHONPATH": str(_fetch_mpi4py(progress))}


def _inherited(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _path(plan: Plan) -> str:
    """A PATH that starts with mpirun's folder. Intel's mpirun finds its own parts only on PATH."""
    return os.pathsep.join([str(plan.mpi.mpirun.parent), *os.get_exec_path()])


def _library(plan: Plan) -> dict[str, str]:
    """Point mpi4py at the library of this mpirun, since Debian keeps two MPIs in one folder."""
    try:
        environment = {**os.environ, "PATH": _path(plan)}
        mpi = identify(str(plan.mpi.mpirun), lambda argv: run(argv, env=environment))
    except CondorMpiError:
        return {}  # the probe or the job will show what is wrong
    for name in ("libmpi.so.40",) if mpi.family == OPEN_MPI else _MPICH_LIBRARIES:
        for pattern in (f"lib*/{name}", f"lib/*-linux-gnu/{name}", f"lib/release/{name}"):
            for path in sorted(Path(mpi.prefix).glob(pattern)):
                return {"MPI4PY_LIBMPI": str(path)}
    return {}


def _fetch_mpi4py(progress: Progress) -> Path:
    python = sysconfig.get_config_var("SOABI").split(f"-{os.uname().machine}")[0]
    try:
        return wheels.fetch("mpi4py", "mpi4py>=4.1,<5", f"mpi4py-{python}", progress)
    except CommandError as error:
        raise CondorMpiError(
            f"the demo needs mpi4py, and pip cannot fetch it.\n{error.evidence}",
            next_step=f"install mpi4py for {sys.executable}.",
        ) from None


def _probe(plan: Plan, variables: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory(prefix="condor-mpi-") as home:
        basics = {"PATH": _path(plan), "HOME": home, "TMPDIR": home}
        run(
            [*plan.account.enter, str(plan.mpi.mpirun), "-n", "2", sys.executable, "-c", _PROBE],
            env={**basics, **_PROBE_SETTINGS, **variables},
            cwd=Path(home),
            timeout=_PROBE_TIMEOUT,
        )
