"""Groups, from `submit` or from the template, on a pool with no dedicated scheduler."""

from __future__ import annotations

import json

from support.jobs.common import FAST
from support.jobs.work import Work
from support.waiting import wait_until

NOT_DEDICATED = "DedicatedScheduler =\nSTARTD_ATTRS =\nRANK = 0"
WAYS = ["submit", "template"]


def from_template(pool, job_dir, words, nodes, **lines):
    """Write `job.sub` and its wrapper as a user would: by changing the template's own lines."""
    pool.cli("wrapper", "--mpi-prefix", FAST.prefix, "-o", "mpi-wrapper", cwd=job_dir)
    arguments = " ".join(map(str, words))
    lines = {"arguments": f'"{arguments}"', "nodes": nodes, "transfer_input_files": "", **lines}
    rows = pool.cli("template", "group").stdout.splitlines()
    keys = [row.partition(" = ")[0] for row in rows]
    rows = [f"{key} = {lines.pop(key)}" if key in lines else row for key, row in zip(keys, rows)]
    rows[-1:-1] = (f"{key} = {value}" for key, value in lines.items())
    (job_dir / "job.sub").write_text("\n".join(rows) + "\n")


def start(pool, job_dir, words, nodes=3, way="submit", user="submitter", **lines):
    """`lines` are for the template."""
    if way == "submit":
        command = "submit", "-N", nodes, "--name", "job", "--mpi-prefix", FAST.prefix, *words
        return pool.job(pool.cli(*command, cwd=job_dir, user=user).stdout.strip(), job_dir)
    from_template(pool, job_dir, words, nodes, **lines)
    done = pool.as_user("condor_submit", "-terse", "job.sub", cwd=job_dir)
    assert done.stderr == ""
    return pool.job(done.stdout.split()[0], job_dir)


class GroupWork(Work):
    """`way` and `user` are as for `start`."""

    def _submit(self, pool, job_dir, program, options, inputs, lines):
        return start(pool, job_dir, [*options, program], self._nodes, **lines)

    def assert_done(self, exit_code=0, runs=1):
        """Node 0 may have been started any number of times."""
        result = self.job.wait(180)
        assert (result.exit_code, self.runs) == (exit_code, runs), self.job.describe()
        self.assert_whole()
        await_empty_queue(self.job)
        return result


def occupy(pool, host=None):
    """Queue a job that takes one slot: a colleague's, or on `host` one that goes before ours."""
    user = "submitter" if host else "colleague"
    folder = pool.workdir(user)
    text = "executable = /bin/sleep\narguments = 600\nshould_transfer_files = YES\n"
    text += f'requirements = Machine == "{host}"\npriority = 9\nqueue\n' if host else "queue\n"
    done = pool.as_user("condor_submit", "-terse", "-", input=text, cwd=folder, user=user)
    return pool.job(done.stdout.split()[0], folder)


def statuses(job):
    """Of the members that are in the queue."""
    return job.pool.on("ap", "condor_q", job.cluster, "-af", "JobStatus").stdout.split()


def await_empty_queue(job):
    wait_until(lambda: not statuses(job), 120, f"all members of job {job.id} to leave")


def ask(job, command, user="submitter"):
    done = job.pool.cli(command, "--json", job.id, cwd=job.job_dir, check=False, user=user)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def spool(job):
    return next(job.job_dir.glob(f".condor-mpi/spool/{job.id}-*"), None)


def gather_log(job, event):
    path = spool(job) and spool(job) / "gathering"
    lines = path.read_text().split("\n")[:-1] if path and path.exists() else []
    return [line for line in map(json.loads, filter(None, lines)) if line["event"] == event]
