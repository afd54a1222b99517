"""A study's folder in `.condor-mpi/studies/`. `docs/run-record.md` has the format."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import ClassAd
from condor_mpi.access.study.attributes import ROUND, STUDY
from condor_mpi.access.submit.job_files import make_shared_folder
from condor_mpi.batch.htcondor.job_attributes import literal
from condor_mpi.generator.replacing import replacing
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.paths import STUDIES

FORMAT = 1


@dataclass
class Earlier:
    """A job or an array that is waited for. `path` is its record, or its study's folder."""

    id: str
    path: str
    is_array: bool
    must_succeed: bool


@dataclass
class Plan:
    """All that is needed to work a study's jobs out again. Without `values`, there is one job."""

    command: list[str]
    request: dict[str, Any]
    umask: int
    after: list[Earlier]
    resume_from: Earlier | None
    values: list[str]
    task_dir: str | None
    max_running: int = 0
    name: str = ""
    id: int = 0  # the number of the single job, once it is queued; 0 for an array
    folders: list[str] = field(default_factory=list)  # of the tasks, once they are chosen
    rounds: list[list[int]] = field(default_factory=list)  # for each round, its tasks' numbers
    failure: str = ""  # why the tasks of the last round were not queued


class StudyFolder:
    """The folder `path` of one study. `directory` is the job's directory, which holds it."""

    def __init__(self, path: Path) -> None:
        self.path, self.directory = path, path.parents[2]
        self.relative = f"{STUDIES}/{path.name}"

    @classmethod
    def create(cls, directory: Path) -> StudyFolder:
        make_shared_folder(directory, STUDIES)
        (path := directory / STUDIES / os.urandom(6).hex()).mkdir(0o700)
        return cls(path)

    @property
    def constraint(self) -> str:
        """A ClassAd expression that selects the study's DAGMan jobs and its tasks."""
        return f"{STUDY} =?= {literal(str(self.path))}"

    def dagman_jobs(self) -> list[ClassAd]:
        alive = f"{ROUND} =!= undefined && JobStatus != {schedd.COMPLETED}"
        return schedd.queued(f"{self.constraint} && {alive}", [ROUND, "JobStatus"])

    def dag(self, round_: int) -> str:
        return f"{self.relative}/round-{round_}.dag"

    def task_log(self, round_: int) -> Path:
        return self.directory / f"{self.dag(round_)}.nodes.log"

    def save(self, plan: Plan) -> None:
        with replacing(self.path / "plan.json", 0o600) as file:
            file.write(json.dumps({"format": FORMAT, **asdict(plan)}).encode())

    def load(self) -> Plan:
        try:
            fields = json.loads((self.path / "plan.json").read_bytes())
            if fields.pop("format") != FORMAT:
                raise CondorMpiError(f"{self.path} was written by a later release of condor-mpi.")
            plan = Plan(**fields)
            plan.after = [Earlier(**one) for one in fields["after"]]
            plan.resume_from = Earlier(**one) if (one := fields["resume_from"]) else None
        except FileNotFoundError:
            raise CondorMpiError(f"{self.path} is gone, as after `condor-mpi clean`.") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise CondorMpiError(f"{self.path}/plan.json is damaged.") from None
        return plan

    @property
    def id(self) -> str:
        """The array's id. The study of a single job has none."""
        return (self.path / "id").read_text()

    def set_id(self, cluster: int) -> None:
        """Store the array's id, and make a link of that name to the folder.

        The link finds the array even after HTCondor's history has forgotten it.
        """
        (self.path / "id").write_text(str(cluster))
        (name := self.path.with_name(str(cluster))).unlink(missing_ok=True)
        name.symlink_to(self.path.name)
