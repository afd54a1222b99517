"""An array of jobs, as Python programs and the command line see it."""

from __future__ import annotations

import fcntl
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from condor_mpi.access.errors import (
    CommandError,
    IsArrayError,
    NoExitCodeError,
    UnknownJobError,
    WaitTimeoutError,
)
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.job import Job, StrPath
from condor_mpi.access.study.attributes import ROUND
from condor_mpi.access.study.folder import StudyFolder
from condor_mpi.access.study.tasks import IN_QUEUE, UNSUCCESSFUL, ArrayStatus, Tasks
from condor_mpi.model.errors import LIMIT_REACHED, OUR_FAILURE
from condor_mpi.model.values import format_duration, plural, some

_SOONEST, _LATEST = 0.25, 10.0
_TO_QUEUE_A_TASK = 30.0
_TO_HALT = 2.0  # DAGMan may queue more tasks before it sees that it is to stop


def find(name: int | StrPath) -> Job | Array:
    """The job or the array with this id."""
    try:
        return Job(name)
    except IsArrayError as found:
        return Array(found.folder)


class Array:
    """The jobs that one `submit_array` has queued. Each is a *task*.

    `array` is its id, such as `412`. Raises `UnknownJobError` if there is no such array.
    """

    def __init__(self, array: int | StrPath) -> None:
        try:
            Job(array)
        except IsArrayError as found:
            self._study = StudyFolder(found.folder)
        else:
            raise UnknownJobError(
                f"{array} is a single job, and not an array.",
                next_step="to run it once more, submit it again.",
            )
        self._study.load()  # raises if the folder is gone
        self._tasks, self._id = Tasks(self._study), self._study.id

    def __repr__(self) -> str:
        return f"Array({self.id!r})"

    @property
    def id(self) -> str:
        """The array's id, such as `412`."""
        return self._id

    @property
    def record(self) -> Path:
        """The folder that holds the array's plan: its command, options and values."""
        return self._study.path

    def status(self) -> ArrayStatus:
        """How many tasks are in each state, and each task's job."""
        return self._tasks.status()

    def watch(self, timeout: float | None = None) -> Iterator[ArrayStatus]:
        """Yield the status again and again, until the array ends or only held tasks are queued."""
        began = changed = time.monotonic()
        counts: dict[str, int] = {}
        while True:
            yield (status := self.status())
            if counts != status.counts:
                counts, changed = status.counts, time.monotonic()
            still = time.monotonic() - changed
            only_held = counts.keys() & set(IN_QUEUE) == {"held"}
            if status.ended or (
                only_held and ("waiting" not in counts or still > _TO_QUEUE_A_TASK)
            ):
                return
            if timeout is not None and time.monotonic() - began >= timeout:
                raise WaitTimeoutError(
                    f"array {self.id} has not ended after {format_duration(timeout)}.",
                    LIMIT_REACHED,
                )
            time.sleep(min(max(_SOONEST, still / 20), _LATEST))

    def wait(self, timeout: float | None = None) -> int:
        """Return 0 once all tasks have succeeded, or else the code of the first that has not.

        Raises as `Job.wait` does. A task that was never queued counts as 125.
        """
        return final_code(deque(self.watch(timeout), maxlen=1)[0])

    def retry(self) -> list[str]:
        """Queue the tasks again that failed, were removed or never ran. Returns their values."""
        from condor_mpi.access.study.planning import queue_round

        with open(self._study.path / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            tasks = self.status().tasks
            numbers = [n for n, task in enumerate(tasks) if task.state in UNSUCCESSFUL]
            if numbers:
                queue_round(self._study, self._study.load(), numbers)
        return [tasks[number].value for number in numbers]

    def _cancel(self, how: str) -> None:
        """Record why the remaining tasks will not be queued. An ended array is refused."""
        if self.status().ended:
            raise CommandError(f"array {self.id} has ended already.")
        self._study.save(replace(self._study.load(), failure=f"the array was {how}"))

    def remove(self) -> None:
        """Take all its tasks out of the queue, and queue no more."""
        self._cancel("removed")
        schedd.remove_all(self._study.constraint, "with its array")

    def stop(self, grace: float | str | None = None) -> None:
        """Queue no more tasks, `Job.stop` those that run, and remove the rest."""
        self._cancel("stopped")
        for ad in self._study.dagman_jobs():
            (self._study.directory / f"{self._study.dag(schedd.value(ad, ROUND))}.halt").touch()
        told, last_news = set[str](), time.monotonic()
        while time.monotonic() - last_news < _TO_HALT:
            jobs = {t.job for t in self.status().tasks if t.job and t.state in IN_QUEUE} - told
            for job in map(Job, jobs):
                _stop_or_remove(job, grace)
                last_news = time.monotonic()
            told |= jobs
            time.sleep(_SOONEST)
        if not told:
            schedd.remove_all(self._study.constraint, "as its array was stopped")


def _stop_or_remove(job: Job, grace: float | str | None) -> None:
    try:
        job.stop(grace)
    except CommandError:
        with suppress(CommandError):  # it has ended meanwhile
            if job.status().phase not in ("stopping", "delivering", "leaving"):
                job.remove()


def final_code(status: ArrayStatus) -> int:
    """The exit code for the last status that `watch` gave."""
    if not status.ended:
        held = [task.job for task in status.tasks if task.state == "held" and task.job]
        if not held:
            raise NoExitCodeError(
                f"array {status.array} is held, so its tasks are not queued.",
                next_step="`condor_q -hold` says why, and `condor_release` lets it go on.",
            )
        raise NoExitCodeError(
            f"array {status.array} has {plural(len(held), 'held task')}: {some(held)}.",
            next_step=f"`condor-mpi why {held[0]}`.",
        )
    return next((task.exit_code or OUR_FAILURE for task in status.failed), 0)
