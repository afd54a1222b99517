"""The functions of the public API: submit a job or an array, and write a wrapper."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from condor_mpi.access.htcondor.site_options import site_options
from condor_mpi.access.job import Job, StrPath
from condor_mpi.access.study.array import Array
from condor_mpi.access.study.planning import JobName, Planned
from condor_mpi.access.submit.request import Request, check_types
from condor_mpi.generator import bundle

if TYPE_CHECKING:
    from typing_extensions import Unpack


def submit(
    command: Sequence[StrPath],
    *,
    force: bool = False,
    after: Sequence[JobName] = (),
    after_any: Sequence[JobName] = (),
    resume_from: JobName | None = None,
    **request: Unpack[Request],
) -> Job:
    """Queue an MPI job and return it: `submit(["./solver", "in.dat"], nodes=3, cpus=4)`.

    The program and every argument that names a local file travel with the job. The keywords are
    the options of `condor-mpi submit`; `options` is a list of run options, as they are typed.
    The job's standard input is the file `stdin`, or else empty.
    Raises `UsageError`, its subclass `NeverFitsError`, or `ScheddError`.
    """
    return Planned(command, request, after, after_any, resume_from).queue_job(force)


def submit_array(
    command: Sequence[StrPath],
    values: str | Iterable[object],
    *,
    max_running: int | None = None,
    task_dir: StrPath | None = None,
    force: bool = False,
    after: Sequence[JobName] = (),
    after_any: Sequence[JobName] = (),
    **request: Unpack[Request],
) -> Array:
    """Queue one job for each value: `submit_array(["./solver", "{}"], [300, 350], nodes=2)`.

    `values` may also be a text as for `--array`. The rest is as for `submit`.
    """
    if values is None:
        raise TypeError("values is a list or a text")
    planned = Planned(command, request, after, after_any, None, values, task_dir, max_running)
    return planned.queue_array(force)


def write_wrapper(path: StrPath, options: Sequence[str] = (), python: str | None = None) -> None:
    """Write a wrapper whose defaults are the site's run options and then `options`."""
    check_types((), {"options": options})
    bundle.write_wrapper(path, options, python, site_options())
