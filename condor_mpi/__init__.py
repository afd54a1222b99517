"""Dependable MPI jobs on HTCondor.

    job = condor_mpi.submit(["./solver", "in.dat"], nodes=3, cpus=4)
    exit_code = job.wait()

Each name is imported when it is first used, so that the command line starts quickly.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from condor_mpi.model.version import VERSION

if TYPE_CHECKING:
    from condor_mpi.access.api import submit, submit_array, write_wrapper
    from condor_mpi.access.debug.session import Executed
    from condor_mpi.access.debug.stacks import Stack
    from condor_mpi.access.errors import (
        CommandError,
        NoExitCodeError,
        ScheddError,
        UnknownJobError,
        WaitTimeoutError,
    )
    from condor_mpi.access.follow.files import NodeFile
    from condor_mpi.access.follow.logs import Output
    from condor_mpi.access.follow.report import (
        AttemptReport,
        Failure,
        NodeReport,
        RankReport,
        Report,
        Span,
    )
    from condor_mpi.access.follow.restarts import Restart
    from condor_mpi.access.follow.status import Delivery, NodeStatus, Status
    from condor_mpi.access.groups.cluster import Gathering
    from condor_mpi.access.job import Job
    from condor_mpi.access.records.recovery import Recovery
    from condor_mpi.access.study.array import Array
    from condor_mpi.access.study.tasks import ArrayStatus, TaskStatus
    from condor_mpi.access.submit.submission import NeverFitsError, Submission
    from condor_mpi.access.why.explanation import Explanation
    from condor_mpi.model.errors import CondorMpiError, UsageError

__version__ = VERSION
__all__ = [
    "Array",
    "ArrayStatus",
    "AttemptReport",
    "CommandError",
    "CondorMpiError",
    "Delivery",
    "Executed",
    "Explanation",
    "Failure",
    "Gathering",
    "Job",
    "NeverFitsError",
    "NoExitCodeError",
    "NodeFile",
    "NodeReport",
    "NodeStatus",
    "Output",
    "RankReport",
    "Recovery",
    "Report",
    "Restart",
    "ScheddError",
    "Span",
    "Stack",
    "Status",
    "Submission",
    "TaskStatus",
    "UnknownJobError",
    "UsageError",
    "WaitTimeoutError",
    "submit",
    "submit_array",
    "write_wrapper",
]
_MODULES = (
    "model.errors", "access.errors", "access.follow.status", "access.follow.restarts",
    "access.job", "access.follow.report", "access.study.tasks", "access.submit.submission",
    "access.api", "access.follow.files", "access.why.explanation", "access.records.recovery",
    "access.debug.session",
)  # fmt: skip

if not TYPE_CHECKING:  # else type checkers would accept any name

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            if found := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
