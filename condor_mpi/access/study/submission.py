"""Work out a study's jobs from its plan: at `submit`, after the earlier jobs, and for `retry`."""

from __future__ import annotations

import copy
import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from condor_mpi.access.companion import starting as companion
from condor_mpi.access.study import values
from condor_mpi.access.study.attributes import AFTER, IS_DUE, STUDY
from condor_mpi.access.study.folder import Plan, StudyFolder
from condor_mpi.access.study.values import PLACEHOLDER
from condor_mpi.access.submit.job_inputs import Inputs
from condor_mpi.access.submit.request import Request
from condor_mpi.access.submit.stdin import OWN
from condor_mpi.access.submit.submission import Submission
from condor_mpi.access.submit_file import submit_text
from condor_mpi.batch.htcondor.job_attributes import ORIGINS, TASK, TASK_FOLDER, literal
from condor_mpi.model.commands.parts import split_parts
from condor_mpi.model.errors import CondorMpiError, UsageError
from condor_mpi.model.files.paths import TASK_MARK, parents
from condor_mpi.model.values import shown, some

_PATTERNS = (PLACEHOLDER, f"{PLACEHOLDER}.out")


def _filled(plan: Plan, value: str | None) -> tuple[list[str], Any]:
    """The command and the request, with the value in them."""

    def fill(text: str) -> str:
        return text if value is None else text.replace(PLACEHOLDER, value)

    request = {**plan.request, "inputs": list(map(fill, plan.request.get("inputs", ())))}
    request.update({key: fill(request[key]) for key in ("name", "stdin") if request.get(key)})
    return list(map(fill, plan.command)), request


class StudySubmission(Submission):
    """The plan's job, or its first task.

    `deferred` says that it waits for earlier jobs. Inputs that do not exist yet are then left out.
    """

    def __init__(self, plan: Plan, deferred: bool = False) -> None:
        self._plan, self._is_deferred = plan, deferred
        first, directory = next(iter(plan.values), None), Path(plan.request["directory"])
        self._is_task = bool(plan.values)
        command, request = _filled(plan, first)
        missing = _leave_out_missing(request, directory) if deferred else []
        super().__init__(command, **request)
        if "/" in command[0] and not os.path.isabs(command[0]):
            missing += [command[0]] * (deferred and not (directory / command[0]).exists())
        if missing:
            self.notes.append(f"not there yet, and needed by then: {some(map(shown, missing))}.")

    def check_fit(self, force: bool) -> None:
        self._check_fit(self.text(), force)

    def waiting_text(self, ids: Sequence[str]) -> str:
        """The submit file of a job that must not run before the jobs `ids` have ended."""
        self.attributes[AFTER] = literal(" ".join(dict.fromkeys(ids)))
        self._kind.requirements.append(IS_DUE)
        return self.text()

    def text(self) -> str:
        return self._stored_text(companion.inbox())

    def _as_task(self, value: str, folder: str) -> StudySubmission:
        """A copy of this submission for the task with this value, which delivers into `folder`."""
        task = copy.copy(self)
        words, request = _filled(self._plan, value)
        given = {key: one for key, one in request.items() if one is not None}
        task._request = cast(Request, {**self._request, **given})  # keeps what #SBATCH has set
        task._name_streams(words, folder)
        inputs = Inputs(self.directory, self._checked)
        task._take_inputs(split_parts(self._for_parts, words), self._driver_script(words), inputs)
        if request.get("stdin") != self._request.get("stdin"):
            task._take_stdin()
        task._attributes.pop(ORIGINS, None)  # nothing goes back to where an input came from
        task.attributes = {**self.attributes, TASK: literal(value), TASK_FOLDER: literal(folder)}
        name = submit_text.quote_value("--name", task.name, "choose another")
        task.attributes["JobBatchName"] = '"' + name.replace('"', "'").replace("\\", "/") + '"'
        return task

    def _tasks(self, numbers: Sequence[int], folders: Sequence[str]) -> Iterator[StudySubmission]:
        for number in numbers:
            value = self._plan.values[number]
            try:
                yield self._as_task(value, folders[number])
            except CondorMpiError as error:
                raise UsageError(
                    f"for the value {shown(value)}, {error.message}",
                    error.exit_code,
                    next_step=error.next_step,
                ) from error

    def choose_folders(self) -> list[str]:
        """Return each task's folder, such that no task delivers into another's inputs."""
        plan, everyone = self._plan, range(len(self._plan.values))
        patterns = [plan.task_dir] if plan.task_dir else _PATTERNS
        sources = [task.inputs for task in self._tasks(everyone, [""] * len(everyone))]
        if len(counts := Counter(map(len, sources))) > 1:
            fewest = plan.values[[len(each) for each in sources].index(min(counts))]
            self.notes.append(f"for {shown(fewest)}, fewer files are found than for other values.")
        for pattern in patterns:
            folders = values.folders(plan.values, pattern)
            if not (clash := _first_clash(self.directory, folders, sources)):
                return folders
        raise UsageError(
            f"a task's output cannot go to {clash}.",
            next_step="name other folders, as with --task-dir 'runs/{}'. Nothing was queued.",
        )

    def write_tasks(self, study: StudyFolder, numbers: Sequence[int]) -> None:
        """Write the submit files of these tasks, and make their folders."""
        inbox, folders = companion.inbox(), self._plan.folders
        turn = companion.turn_of_a_task(self.nodes, self.is_group) if inbox else {}
        self.attributes = {**turn, STUDY: literal(str(study.path))}
        texts = [task._stored_text(inbox) for task in self._tasks(numbers, folders)]
        for number, text in zip(numbers, texts):
            (study.path / f"task-{number}.sub").write_bytes(os.fsencode(text))
            (self.directory / folders[number]).mkdir(parents=True, exist_ok=True)
            (self.directory / folders[number] / TASK_MARK).touch()

    def save_stdin(self, path: Path) -> None:
        assert self._stdin
        with path.open("wb") as file:
            self._stdin.write_to(file)


def _leave_out_missing(request: Any, directory: Path) -> list[str]:
    """Remove the inputs and the stdin that do not exist from `request`, and return their names."""

    def is_missing(name: str) -> bool:
        pattern = os.path.join(glob.escape(str(directory)), name)
        is_there = os.path.lexists(directory / name) or glob.glob(pattern, recursive=True)
        return bool(name) and "://" not in name and not is_there

    missing = list(filter(is_missing, request["inputs"]))
    request["inputs"] = [name for name in request["inputs"] if name not in missing]
    if (request.get("stdin") or OWN) != OWN and is_missing(request["stdin"]):
        missing.append(request.pop("stdin"))
    return missing


def _first_clash(directory: Path, folders: Sequence[str], sources: Sequence[Sequence[str]]) -> str:
    """Describe the first task folder that clashes with a file or an input; empty if none does."""
    owners = {folder: number for number, folder in enumerate(folders)}
    within = {above: folder for folder in folders for above in (folder, *parents(folder))}
    for path in within:
        if os.path.lexists(directory / path) and not os.path.isdir(directory / path):
            return f"{shown(path)}, which is a file"
    for number, its_sources in enumerate(sources):
        for source in its_sources:
            others = (above for above in parents(source) if owners.get(above, number) != number)
            if folder := within.get(source) or next(others, None):
                return f"{shown(folder)}, as {shown(source)} is an input"
    return ""
