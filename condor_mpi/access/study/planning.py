"""Check what a caller asks for, and queue it: a job, a job that waits for others, or an array."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Union

from condor_mpi.access.companion import starting as companion
from condor_mpi.access.errors import UnknownJobError
from condor_mpi.access.htcondor import condor_submit, schedd
from condor_mpi.access.job import Job, StrPath
from condor_mpi.access.study import dag, earlier
from condor_mpi.access.study import values as array_values
from condor_mpi.access.study.array import Array, find
from condor_mpi.access.study.folder import Earlier, Plan, StudyFolder
from condor_mpi.access.study.submission import StudySubmission
from condor_mpi.access.submit.request import Request, check_types, with_variables
from condor_mpi.access.submit.stdin import OWN
from condor_mpi.batch.htcondor.job_attributes import RESUME_FROM, literal
from condor_mpi.model.errors import UsageError
from condor_mpi.model.options import resolve, split_command
from condor_mpi.process import procfs

JobName = Union[int, StrPath, Job, Array]
# The defaults of --max-running. The dedicated scheduler serves jobs in order, so many queued tasks
# would hold up other users. Jobs of one node only get their owner's fair share of the pool.
_AT_ONCE, _AT_ONCE_ON_ONE_NODE = 4, 100


def _earlier(option: str, name: JobName) -> Earlier:
    try:
        job = name if isinstance(name, (Job, Array)) else find(name)
    except UnknownJobError as error:
        raise UnknownJobError(f"{option}: {error.message}", next_step=error.next_step) from None
    return earlier.note(job, must_succeed=option == "--after")


def _storable(request: Request) -> dict[str, Any]:
    """The request as plain data for the plan, with its directory and `-x` values filled in."""
    paths = {key: os.fspath(it) for key, it in request.items() if isinstance(it, os.PathLike)}
    return {
        **request,
        **paths,
        "directory": str(Path(request.get("directory") or ".").resolve()),
        "inputs": [os.fspath(name) for name in request.get("inputs", ())],
        "options": with_variables(request.get("options", ())),
    }


class Planned:
    """A job or array that is checked but not yet queued. `job` is the job, or the first task."""

    def __init__(
        self,
        command: Sequence[StrPath],
        request: Request,
        after: Sequence[JobName] = (),
        after_any: Sequence[JobName] = (),
        resume_from: JobName | None = None,
        values: str | Iterable[object] | None = None,
        task_dir: StrPath | None = None,
        max_running: int | None = None,
    ) -> None:
        check_types(command, request)
        if not all(isinstance(one, (list, tuple)) for one in (after, after_any)):
            raise TypeError("after and after_any are lists, as in [412]")
        stored = _storable(request)
        awaited = [_earlier("--after", name) for name in after]
        awaited += (_earlier("--after-any", name) for name in after_any)
        resumed = None if resume_from is None else _earlier("--resume-from", resume_from)
        awaited = [one for one in (*awaited, resumed) if one and not earlier.has_ended(one)]
        chosen = [] if values is None else array_values.parse(values, Path(stored["directory"]))
        words = [os.fspath(word) for word in command]
        pattern = None if task_dir is None else os.fspath(task_dir)
        self.plan = Plan(words, stored, procfs.umask(), awaited, resumed, chosen, pattern)
        if chosen:
            self._check_array()
        if resumed:
            self._name_checkpoint_files(resumed)
        self.job = StudySubmission(self.plan, deferred=bool(awaited))
        if resumed and resumed not in awaited:
            folder = earlier.checkpoint_of(resumed, self.job.nodes, was_awaited=False)
            self.job.attributes[RESUME_FROM] = literal(folder)
        if max_running is not None and max_running < 1:
            raise UsageError(f"--max-running {max_running}: it must be at least 1.")
        usual = _AT_ONCE if self.job.nodes > 1 else _AT_ONCE_ON_ONE_NODE
        self.plan.max_running = max_running or usual
        if chosen and not awaited:
            self.plan.folders = self.job.choose_folders()

    def _check_array(self) -> None:
        plan = self.plan
        if plan.task_dir is not None:
            array_values.check_pattern(plan.task_dir)
        if plan.resume_from:
            raise UsageError("--resume-from continues one job, and excludes --array.")
        if plan.request.get("shared_fs"):
            raise UsageError(
                "with --shared-fs, an array's tasks could overwrite each other's files.",
                next_step="drop it. The tasks can still read a shared file by its whole path.",
            )
        if re.search(r"(?im)^\s*getenv\s*=|\$ENV\(", "\n".join(plan.request.get("append", ()))):
            raise UsageError(
                "tasks are queued later, when `getenv` and $ENV() no longer see your variables.",
                next_step="name each variable with -x.",
            )
        for word in (*plan.request["options"], *plan.request.get("append", ())):
            if array_values.PLACEHOLDER in word:
                raise UsageError(
                    "{} stands for the value only in the command, --input, --stdin and --name.",
                    next_step="a task also finds its value in CONDOR_MPI_TASK.",
                )

    def _name_checkpoint_files(self, resumed: Earlier) -> None:
        """Take over the resumed job's --checkpoint patterns, unless this job has its own."""
        options = self.plan.request["options"]
        if resumed.is_array:
            raise UsageError(f"--resume-from needs one job, and {resumed.id} is an array.")
        if not resolve(split_command(options)[0]).checkpoint:
            its = earlier.info_of(resumed).header().get("options", {}).get("checkpoint")
            if not its:
                raise UsageError(
                    f"--resume-from needs --checkpoint, on this job and on job {resumed.id}."
                )
            options += (word for pattern in its for word in ("--checkpoint", pattern))

    @contextmanager
    def _new_study(self) -> Iterator[StudyFolder]:
        """Yield a new study's folder, which is removed if the block fails with nothing queued.

        Choices that depend on the pool, such as the memory, are written into the plan. So all jobs
        of the study are alike, even if the pool changes.
        """
        study, job, request = StudyFolder.create(self.job.directory), self.job, self.plan.request
        try:
            if request.get("stdin") == OWN:
                request["stdin"] = str(study.path / "stdin")
                job.save_stdin(study.path / "stdin")
            request.update(group=job.is_group, memory=f"{job.memory_mib}M")
            request.update({} if job.has_directives else {"nodes": job.nodes, "cpus": job.cpus})
            self.plan.name = request.get("name") or job.name
            yield study
        except BaseException:
            with suppress(OSError):
                if not (self.plan.id or (study.path / "id").exists()):
                    shutil.rmtree(study.path)
            raise

    def queue_job(self, force: bool) -> Job:
        if not self.plan.after:
            return self.job.queue(force)
        plan, job = self.plan, self.job
        job.check_fit(force)
        text = job.waiting_text([one.id for one in plan.after])
        with self._new_study() as study:
            plan.id, plan.rounds = condor_submit.queue(text, job.directory, "hold=true"), [[]]
            try:
                (study.path / "job.sub").write_bytes(os.fsencode(text))
                study.save(plan)
                dag.queue(study, plan, waits=True, is_parallel=False)
            except BaseException:
                schedd.remove_all(f"ClusterId == {plan.id}", "as nothing would have started it")
                raise
        companion.ensure_running(companion.inbox())
        return Job(plan.id)

    def queue_array(self, force: bool) -> Array:
        plan = self.plan
        self.job.check_fit(force)
        with self._new_study() as study:
            queue_round(study, plan, range(len(plan.values)), self.job)
        return Array(study.path)


def write_tasks(study: StudyFolder, plan: Plan, job: StudySubmission) -> None:
    """Write the submit files and folders of the last round's tasks, and save the plan."""
    plan.folders = plan.folders or job.choose_folders()
    job.write_tasks(study, plan.rounds[-1])
    study.save(plan)


def queue_round(
    study: StudyFolder, plan: Plan, tasks: Sequence[int], job: StudySubmission | None = None
) -> None:
    """Start a new round of an array, which runs the tasks with these numbers.

    If the earlier jobs have not ended, the round waits for them, and its tasks are written then.
    Once tasks have been written, later rounds do not check those jobs again.
    """
    waits = not plan.folders and not all([earlier.has_ended(one) for one in plan.after])  # noqa: C419
    if not job or (plan.after and not waits):
        job = StudySubmission(plan, deferred=waits)
    plan.rounds, plan.failure = [*plan.rounds, list(tasks)], ""
    study.save(plan) if waits else write_tasks(study, plan, job)
    cluster = dag.queue(study, plan, waits, is_parallel=job.nodes > 1)
    if len(plan.rounds) == 1:
        study.set_id(cluster)
