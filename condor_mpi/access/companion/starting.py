"""Queue a job, and also a companion unless the user has one.

Trouble with the companion never fails the job. `folder` is always the companion's inbox.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import condor_mpi
from condor_mpi.access.companion import serving
from condor_mpi.access.groups import turns as group_turns
from condor_mpi.access.htcondor import condor_submit, schedd, slots
from condor_mpi.access.htcondor.schedd import COMPLETED, REMOVED, RUNNING, is_allowed
from condor_mpi.access.scheduling import turns
from condor_mpi.access.submit_file import submit_text
from condor_mpi.batch.htcondor.job_attributes import COMPANION, literal
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.version import VERSION

SETTING = "CONDOR_MPI_COMPANION"
_INBOX = "CondorMpiInbox"  # on a companion: its inbox
_TO_START = 60
_AFTER_REMOVAL = 60  # a removed job still delivers, and HTCondor kills it after 30 s
_SOURCE = Path(condor_mpi.__file__).parent.parent


def inbox() -> Path | None:
    """Make and return the companion's inbox folder. None if there is to be no companion.

    Each pool and each installation of condor-mpi has its own.
    """
    if not is_allowed(SETTING):
        return None
    key = repr((os.uname().nodename, os.environ.get("CONDOR_CONFIG"), _SOURCE, VERSION))
    name = hashlib.sha256(key.encode()).hexdigest()[:16]
    with suppress(OSError, RuntimeError):
        folder = Path.home() / ".local/state/condor-mpi/companion" / name
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return folder if folder.stat().st_uid == os.geteuid() else None
    return None


def attribute(folder: Path) -> dict[str, str]:
    """The job attribute by which the nodes find the inbox, and the companion finds its jobs."""
    return {COMPANION: literal(str(folder))}


def _its_jobs(folder: Path) -> str:
    """The constraint that selects the jobs of the companion with this inbox."""
    return f"{COMPANION} =?= {attribute(folder)[COMPANION]}"


@contextmanager
def turn(folder: Path | None, nodes: int, is_group: bool) -> Iterator[dict[str, str]]:
    """Yield the attributes for a job that is queued or released inside the `with` block.

    They defer the job if it must wait for its turn, as `scheduling/turns.py` and `groups/turns.py`
    explain. After the block, a companion is started if none runs.
    """
    with ExitStack() as stack:
        lines: dict[str, str] = {}
        with suppress(OSError, CondorMpiError):
            if folder and is_group:
                is_alone = stack.enter_context(turns.lock(folder, wait=False))
                if not is_alone or group_turns.are_needed():
                    lines = group_turns.deferral()
            elif folder and nodes > 1 and turns.are_needed(_its_jobs(folder)):
                is_alone = stack.enter_context(turns.lock(folder, wait=False))
                if not is_alone or turns.idle_jobs(_its_jobs(folder), ["JobStatus"]):
                    lines = turns.deferral()
        yield lines
    ensure_running(folder)


def turn_of_a_task(nodes: int, is_group: bool) -> dict[str, str]:
    """The attributes that defer a job which DAGMan queues later.

    We cannot look at the queue at that moment, so the job is deferred wherever turns may be needed.
    """
    if is_group:
        return group_turns.deferral(since="QDate")
    may_crash = nodes > 1 and turns.schedd_may_crash() and slots.starts_jobs_in_order()
    return turns.deferral(since="QDate") if may_crash else {}


def queue_job(text: str, directory: Path, folder: Path | None, nodes: int, is_group: bool) -> int:
    """Queue a job that names the companion with this inbox, and return its cluster."""
    with turn(folder, nodes, is_group) as lines:
        return condor_submit.queue(text, directory, *(f"MY.{k}={v}" for k, v in lines.items()))


def _stays(folder: Path) -> bool:
    """Whether a companion is in the queue that has yet to take its last look at the jobs.

    The lock alone cannot tell, as a companion that has been removed may still hold it.
    """
    with open(folder / serving.LOCK, "a+") as lock:
        # In this order, because a companion takes the lock before it removes the marker.
        is_due_to_look = (folder / serving.QUEUED).exists() or serving.is_held(lock)
        os.utime(lock.fileno())  # this makes the companion look at the queue at once
    its = f"{_INBOX} =?= {literal(str(folder))} && JobStatus <= {RUNNING}"
    return is_due_to_look and bool(schedd.queued(its, ["JobStatus"]))


def ensure_running(folder: Path | None) -> None:
    """Queue a companion unless one is running or is about to start.

    Call this after the job is queued, so that a companion that is about to leave sees it and stays.
    """
    if not folder:
        return
    with suppress(OSError, CondorMpiError), ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        fcntl.flock(descriptor, fcntl.LOCK_EX)  # or each of several `submit`s would queue one
        if not _stays(folder):
            (folder / serving.QUEUED).touch()
            condor_submit.queue(_submit_file(folder), folder)


def environment() -> dict[str, str]:
    """The environment for condor-mpi's own programs that the schedd starts as jobs."""
    variables = {k: v for k, v in os.environ.items() if k.upper().startswith("_CONDOR_")}
    variables.update({k: os.environ[k] for k in ("CONDOR_CONFIG", "HOME") if k in os.environ})
    # The schedd gives its jobs no PATH, and the companion runs HTCondor's tools.
    variables["PATH"] = os.path.dirname(shutil.which("condor_submit") or "") + f":{os.defpath}"
    variables["PYTHONPATH"] = f"{_SOURCE}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")
    return variables


def _submit_file(folder: Path) -> str:
    delivering = f"JobStatus != {REMOVED} || time() - EnteredCurrentStatus < {_AFTER_REMOVAL}"
    jobs = f"{_its_jobs(folder)} && JobStatus != {COMPLETED} && ({delivering})"
    words = [f"{key}={value}" for key, value in environment().items()]
    # The schedd renames the process, after which Python no longer knows its own path.
    arguments = ["-m", serving.__name__, sys.executable, str(folder), jobs]
    lines = {
        "universe": "scheduler",
        "batch_name": "condor-mpi companion",
        "executable": submit_text.quote_value("the Python", sys.executable),
        "arguments": submit_text.quote_arguments(arguments),
        "environment": submit_text.quote_arguments(words),
        "notification": "never",
        f"MY.{_INBOX}": literal(str(folder)),
        "periodic_remove": f"JobStatus != {RUNNING} && time() - EnteredCurrentStatus > {_TO_START}",
    }
    return (
        submit_text.render([("Helps MPI jobs to start, and commits their output.", lines)])
        + "queue\n"
    )
