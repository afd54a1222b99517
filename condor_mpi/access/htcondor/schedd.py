"""Ask the access point's schedd about jobs, and change or remove them.

The *schedd* is the part of HTCondor that keeps the queue. It describes each job by an *ad*, which
is a set of attributes. A *constraint* is an expression that selects ads. A job's id is
CLUSTER.PROC: one submission makes one *cluster*, which has one or more *procs*. The *history* has
the ads of jobs that have left the queue. The *bindings* are HTCondor's Python module.
"""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from condor_mpi.access.errors import ScheddError
from condor_mpi.model.groups.attributes import SIZE as GROUP_SIZE

ClassAd = Any
IDLE, RUNNING, REMOVED, COMPLETED, HELD = range(1, 6)
SUSPENDED = 7
PARALLEL = 11
# The dedicated scheduler takes jobs by these, the highest first, and then by their numbers.
PRIORITIES = ("PreJobPrio1", "PreJobPrio2", "JobPrio", "PostJobPrio1", "PostJobPrio2")


@cache
def bindings() -> Any:
    """Return the module `htcondor2`. It is imported on first use, as that takes 0.1 s."""
    configured = "CONDOR_CONFIG" in os.environ
    import htcondor2

    if not configured:  # the import may set it to /dev/null, which HTCondor's tools must not get
        os.environ.pop("CONDOR_CONFIG", None)
    return htcondor2


@contextmanager
def connection() -> Iterator[Any]:
    """Yield a `Schedd` object, and turn its failures into `ScheddError`."""
    htcondor = bindings()
    try:
        yield htcondor.Schedd()
    except (htcondor.HTCondorException, OSError) as error:
        raise ScheddError(
            f"the schedd cannot be reached ({' '.join(str(error).split()).rstrip('.')}).",
            next_step="see whether `condor_q` works here.",
        ) from error


def value(ad: ClassAd | None, name: str, default: Any = None) -> Any:
    """Return an attribute's value if it is a number, a string or a boolean, and else `default`."""
    try:
        found = ad.eval(name) if ad is not None and name in ad else None
    except UnicodeDecodeError as error:  # the bindings take every string for UTF-8
        return os.fsdecode(error.object)
    return found if type(found) in (bool, int, float, str) else default


def is_allowed(setting: str) -> bool:
    """True unless the site has set this HTCondor setting to false."""
    return str(bindings().param.get(setting, "")).strip().lower() not in ("false", "no", "0")


def job_id(ad: ClassAd) -> str:
    return f"{value(ad, 'ClusterId')}.{value(ad, 'ProcId')}"


def place_in_queue(ad: ClassAd) -> tuple[int, ...]:
    """A sort key that puts jobs in the order in which the dedicated scheduler takes them."""
    return *(-value(ad, name, 0) for name in PRIORITIES), value(ad, "ClusterId")


def queued(constraint: str, attributes: Sequence[str] = ()) -> list[ClassAd]:
    """The matching ads in the queue, oldest first. With no `attributes`, the ads are whole."""
    wanted = [*attributes, "ClusterId", "ProcId"] if attributes else []
    with connection() as schedd:
        ads = schedd.query(constraint, wanted)
    return sorted(ads, key=lambda ad: (value(ad, "ClusterId", 0), value(ad, "ProcId", 0)))


def find(job: str) -> tuple[ClassAd | None, bool]:
    """The ad of job CLUSTER.PROC, and whether it is still in the queue."""
    constraint = selects(job)
    if ads := queued(constraint):
        return ads[0], True
    with connection() as schedd:
        try:
            ads = schedd.history(constraint, [], match=1)
        except bindings().HTCondorException:  # a site may keep no history
            ads = []
    return (ads[0] if ads else None), False


def selects(job: str) -> str:
    """The constraint that selects job CLUSTER.PROC."""
    cluster, proc = map(int, job.split("."))
    return f"ClusterId == {cluster} && ProcId == {proc}"


def spool_of(ad: ClassAd) -> str:
    """The path of the job's spool, which is its private folder on the access point.

    A site's ALTERNATE_JOB_SPOOL is an expression that can choose another place for each job.
    """
    cluster, proc, settings = value(ad, "ClusterId"), value(ad, "ProcId"), bindings().param
    chosen, classad = None, bindings().classad
    with suppress(classad.ClassAdException):
        chosen = classad.ExprTree(settings.get("ALTERNATE_JOB_SPOOL", "undefined")).eval(ad)
    spool = chosen if chosen and isinstance(chosen, str) else settings.get("SPOOL", "")
    return f"{spool}/{cluster % 10000}/{proc % 10000}/cluster{cluster}.proc{proc}.subproc0"


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )


def edit(constraint: str, expressions: Mapping[str, str]) -> bool:
    """Set attributes in the matching jobs. Returns whether some job was changed."""
    changes = (f"{name}={text}" for name, text in expressions.items())
    return not _run("condor_qedit", "-constraint", constraint, *changes).returncode


def release(constraint: str) -> None:
    _run("condor_release", "-constraint", constraint)


def hold(constraint: str, reason: str) -> None:
    _run("condor_hold", "-reason", reason, "-constraint", constraint)


def remove_all(constraint: str, reason: str) -> None:
    _run("condor_rm", "-reason", reason, "-constraint", constraint)


def reschedule() -> None:
    """Ask the schedd to look at its queue again, as it may take five minutes to notice an edit.

    HTCondor 25.14 and later ignore this request.
    """
    _run("condor_reschedule")


def remove(ad: ClassAd) -> None:
    """Take the job out of the queue, with all its procs if it is a parallel job or a group.

    The site's `condor_rm` is preferred. Newer bindings cannot authenticate to an older schedd by
    HTCondor's file system method (FS).
    """
    job = job_id(ad)
    # Each `queue` statement of a parallel job makes a proc, and they go together.
    whole = value(ad, "JobUniverse") == PARALLEL or GROUP_SIZE in ad
    if tool := shutil.which("condor_rm"):
        done = _run(tool, job.partition(".")[0] if whole else job)
        refusal = (" ".join(done.stderr.split()) or "condor_rm failed") if done.returncode else ""
    else:
        with connection() as schedd:
            jobs = f"ClusterId == {value(ad, 'ClusterId')}" if whole else selects(job)
            result = schedd.act(bindings().JobAction.Remove, jobs)
        refusal = "" if value(result, "TotalSuccess") else "the schedd refused"
    if refusal and queued(f"{selects(job)} && JobStatus != {REMOVED}", ["JobStatus"]):
        raise ScheddError(
            f"job {job} was not removed: {refusal.rstrip('.')}. "
            f"Only its owner, {value(ad, 'Owner')}, or an administrator may remove it."
        )
