"""Each shipped template runs as it is printed."""

import json
import shlex
import shutil

import pytest
from support import MPIS

from condor_mpi.access.submit_file import restarts
from condor_mpi.access.submit_file.syntax import statements
from condor_mpi.access.submit_file.templates import templates
from condor_mpi.generator.shipped import shipped
from condor_mpi.model.options import resolve, split_command


def prepare(pool, job_dir, template, body):
    mpi = MPIS["mpich"]
    hello = mpi.build("tests/support/programs/hello.c")
    (job_dir / "solver").write_text(f"#!/bin/sh\n{body}\nexec {hello}\n")
    (job_dir / "solver").chmod(0o755)
    (job_dir / "input.dat").write_text("input\n")
    pool.cli("wrapper", "--mpi-prefix", mpi.prefix, "-o", "mpi-wrapper", cwd=job_dir)
    (job_dir / "job.sub").write_text(pool.cli("template", template).stdout)


def start(pool, job_dir):
    done = pool.as_user("condor_submit", "-terse", "job.sub", cwd=job_dir)
    assert done.stderr == ""
    return pool.job(done.stdout.split()[0], job_dir)


@pytest.mark.parametrize(("template", "ranks", "threads"), [("basic", 6, 1), ("hybrid", 3, 2)])
def test_template_runs_its_layout(pool, job_dir, template, ranks, threads):
    prepare(pool, job_dir, template, 'echo "$(cat "$1") with $OMP_NUM_THREADS"')
    result = start(pool, job_dir).wait()
    assert result.exit_code == 0
    assert result.stdout.count(f"input with {threads}\n") == ranks
    assert result.stdout.count(f" of {ranks} sum") == ranks


def test_shared_fs_template_runs_in_place(make_pool):
    pool = make_pool(2, shared_filesystem=True)
    prepare(pool, job_dir := pool.workdir(), "shared-fs", "")
    result = start(pool, job_dir).wait()
    assert result.exit_code == 0 and result.stdout.count(f" in {job_dir}\n") == 6


def test_checkpoint_template_goes_on_after_losing_a_node(pool, job_dir):
    gate = pool.shared_dir()
    body = (
        "[ -e restart.$CONDOR_MPI_RANK ] || { touch restart.$CONDOR_MPI_RANK; exit 85; }\n"
        f"[ $CONDOR_MPI_ATTEMPT = 2 ] || {{ touch {gate}/again; exec sleep 300; }}"
    )
    prepare(pool, job_dir, "checkpoint", body)
    job = start(pool, job_dir)
    job.wait_until((gate / "again").exists, what="the start after the checkpoint")
    pool.kill(job.host_of(2), job.wrapper_pid(2))
    result = job.wait()
    assert (result.exit_code, result.starts, result.stdout.count("of 6 sum")) == (0, 2, 6)


def test_dag_template_runs_both_jobs_in_order(pool, job_dir):
    prepare(pool, job_dir, "basic", "")
    (job_dir / "jobs.dag").write_text(pool.cli("template", "dag").stdout)
    quickly = {"_CONDOR_DAGMAN_USER_LOG_SCAN_INTERVAL": "1"}
    said = pool.as_user("condor_submit_dag", "jobs.dag", cwd=job_dir, env=quickly).stdout.split()
    assert pool.job(said[said.index("cluster") + 1], job_dir).wait().exit_code == 0
    assert [path.read_text().count("of 6 sum") for path in job_dir.glob("job-*.out")] == [6, 6]


def test_every_template_is_listed_and_bounds_its_restarts(pool):
    listed = [one["name"] for one in json.loads(pool.cli("template", "--json").stdout)]
    assert listed == ["basic", "checkpoint", "dag", "group", "hybrid", "shared-fs"]
    for name, path in templates().items():
        lines = {one.key: one.value for one in statements(path.read_text())}
        if name == "checkpoint":
            assert lines["on_exit_remove"] == restarts.REQUEUE
        if path.suffix == ".sub" and name != "group":
            starts = restarts.CHECKPOINTING_STARTS if "saving" in lines else restarts.STARTS
            assert restarts.restart_policy(starts).items() <= lines.items()


def test_site_examples_are_valid(pool, job_dir):
    (setting,) = (
        one for one in statements((shipped("wrappers") / "site.conf").read_text()) if one.key
    )
    assert resolve(split_command(shlex.split(setting.value))[0]).port_range
    shutil.copy(shipped("wrappers") / "site-setup.sh", job_dir)
    done = pool.cli(
        "submit", "-N", 1, "--setup", "site-setup.sh", "--wait", "echo", "hi", cwd=job_dir
    )
    assert done.stdout == "hi\n"
