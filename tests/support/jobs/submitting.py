"""Submit jobs the way a user does: a generated wrapper and `condor_submit`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from support.jobs import submit_file
from support.jobs.job import Job
from support.software.mpis import Mpi

if TYPE_CHECKING:
    from support.hosts.pool import Pool


class Submitting:
    """The part of `Pool` that submits jobs."""

    def submit(
        self: Pool,
        job_dir: Path,
        arguments: Sequence[object] | str = (),
        *,
        nodes: int = 3,
        cpus: int | None = None,
        mpi: Mpi | None = None,
        options: Sequence[object] = (),
        spread: bool = True,
        groups: Sequence[dict[str, object]] = (),
        submit_flags: Sequence[str] = (),
        user: str = "submitter",
        **lines: object,
    ) -> Job:
        """Submit a parallel job from `job_dir`.

        `lines` add to the submit file or replace its lines; None drops one, and a list is joined
        with commas. `arguments` given as one string are not quoted. Each of `groups` holds the
        lines of one `queue` statement. `spread` gives each node its own host, if there are enough.
        Without `cpus`, a node asks for all of a static slot, or for one CPU of a partitionable one.
        """
        suffix = (
            f"-{count + 1}" if (count := sum(job.job_dir == job_dir for job in self.jobs)) else ""
        )
        if "executable" not in lines:
            lines["executable"] = f"wrapper{suffix}"
            prefix = ["--mpi-prefix", mpi.prefix] if mpi else []
            self.cli(
                "wrapper", *prefix, *options, "-o", lines["executable"], cwd=job_dir, user=user
            )
        if not isinstance(arguments, str):
            arguments = submit_file.quote_arguments(arguments)
        cpus = cpus or (1 if self.partitionable else self.cpus)
        job_lines = {"arguments": arguments, "machine_count": nodes, "request_cpus": cpus}
        if spread and not groups and "requirements" not in lines:
            groups = self._spread(nodes, job_lines)
        text = submit_file.render({**submit_file.DEFAULTS, **job_lines, **lines}, [*groups] or [{}])
        name = f"job{suffix}.sub"
        (job_dir / name).write_text(text, errors="surrogateescape")
        env = submit_file.SEVERAL_QUEUES if groups[1:] else {}
        words = "condor_submit", "-terse", *submit_flags, name
        done = self.as_user(*words, cwd=job_dir, user=user, env=env)
        return self.job(done.stdout.split()[0], job_dir)

    def _spread(self: Pool, nodes: int, lines: dict[str, object]) -> list[dict[str, object]]:
        if not 1 < nodes <= len(self.execute_hosts):
            return []
        if self.partitionable:
            hosts = self.execute_hosts[:nodes]
            return [{"machine_count": 1, "requirements": f'Machine == "{host}"'} for host in hosts]
        # A host has one slot of each number. Jobs take turns, so that two can run at once.
        lines["requirements"] = f"SlotID == {len(self.jobs) % self.slots + 1}"
        return []

    def job(self: Pool, job_id: int | str, job_dir: Path) -> Job:
        """Follow a job, however it was submitted; `job_id` is `412` or `412.0`."""
        job = Job(self, int(str(job_id).partition(".")[0]), job_dir)
        self.jobs.append(job)
        return job
