"""Of all that is in a sandbox, the program's results come back, and nothing else does."""

import pytest
from support import MPIS
from support.hosts.sites import ContainerPool
from support.jobs.work import Work


@pytest.mark.parametrize("listed", [None, "."])
@pytest.mark.both_suites
def test_credentials_keys_and_caches_stay_and_results_of_like_names_return(pool, job_dir, listed):
    for name in ("proxy", "user.cc", ".settings"):
        (job_dir / name).write_text("mine\n")
    script = """
        echo renewed | tee -a $X509_USER_PROXY ${KRB5CCNAME#FILE:} >/dev/null
        mkdir -p .condor_ssh_to_job_1 $APPTAINER_CACHEDIR/cache $SINGULARITY_CACHEDIR/cache
        touch .condor_ssh_to_job_1/key $APPTAINER_CACHEDIR/cache/x $SINGULARITY_CACHEDIR/cache/y
        produce cache/r.$N 10; produce scratch/r.$N 10; produce .hidden.$N 10
        produce _condor_result.$N 10
        [ $N = 0 ] || produce .settings 10
    """
    work = Work(
        pool,
        job_dir,
        script,
        nodes=2,
        inputs=["proxy", "user.cc", ".settings"],
        environment='"X509_USER_PROXY=proxy KRB5CCNAME=FILE:user.cc"',
        transfer_output_files=listed,
    )
    if listed:  # every node returns its copy of an input, and the lowest node's gets the name
        assert work.job.wait().exit_code == 0
    else:
        assert work.assert_delivered().stderr == ""
    found = work.results() - {
        ".settings.node-1",
        *["_condor_stdout", "_condor_stderr"] * bool(listed),
    }
    assert not list(job_dir.glob(".condor-mpi-*"))
    assert found == {*work.written(), "cache", "scratch", "proxy", "user.cc"}
    assert {(job_dir / name).read_text() for name in ("proxy", "user.cc")} == {"mine\n"}


def test_files_that_htcondor_brought_are_neither_delivered_nor_deleted(make_pool):
    """The site's job wrapper stands in for a later starter, which looks at its files at the end."""
    hook = "/usr/local/bin/later-starter"
    pool = make_pool(1, config=f"USER_JOB_WRAPPER = {hook}")
    names = ".condor_container_launched .starter.log .later"
    pool.path("ep1", hook).write_text(f'#!/bin/sh\ntouch {names}; "$@" && ls {names} && rm {names}')
    pool.path("ep1", hook).chmod(0o755)
    work = Work(pool, pool.workdir(), f"echo more | tee -a {names}; produce r 10", nodes=1)
    work.assert_delivered()
    assert work.results() == {"r"}


@pytest.mark.both_suites
@pytest.mark.parametrize("name", ["debian-mpich", "intel"])
def test_a_job_that_the_site_puts_in_apptainer_runs_once(needs_root, suite, name):
    hello = MPIS[name].build("tests/support/programs/hello.c")
    script = f"""
        set -e; test -n "$APPTAINER_CONTAINER"
        mkdir -p ~/.cache tmp; touch /tmp/x ~/.cache/x r.$CONDOR_MPI_RANK tmp/r.$CONDOR_MPI_RANK
        exec {hello}
    """
    with ContainerPool(suite) as pool:
        job_dir = pool.workdir()
        words = "submit", "-N", 2, "--name", "job", "--mpi-prefix", MPIS[name].prefix
        (job_dir / "run").write_text(f"#!/bin/sh{script}")
        job = pool.job(pool.cli(*words, "sh", "run", cwd=job_dir).stdout.strip(), job_dir)
        result = job.wait(60)
        assert (result.exit_code, result.starts, result.stdout.count(" of 2")) == (0, 1, 2), (
            result.stderr
        )
        found = {path.name for path in job_dir.iterdir() if not path.name.startswith("job-")}
        assert found == {".condor-mpi", "run", "r.0", "r.1", "tmp"}, result.stderr
        assert {path.name for path in (job_dir / "tmp").iterdir()} == {"r.0", "r.1"}


@pytest.mark.both_suites
def test_results_in_tmp_return_and_temporary_files_do_not(pool, job_dir):
    script = """
        mkdir tmp var; produce tmp/r.$N 10; produce var/tmp/r.$N 10
        mktemp; mktemp -p /var/tmp; echo temporary > /tmp/r.$N
    """
    work = Work(pool, job_dir, script, nodes=2)
    assert work.assert_delivered().stderr == ""
    first = set(work.written())
    assert work.results() == {*first, "tmp", "var", "var/tmp"}

    script = "[ -s tmp/r.0 ]; produce tmp/again.$N 10; mktemp"
    work = Work(pool, job_dir, script, nodes=2, inputs=["tmp"])
    assert work.assert_delivered().stderr == ""
    assert work.results() == {*first, *work.written(), "tmp", "var", "var/tmp"}


@pytest.mark.both_suites
def test_output_directory_takes_all_output(pool, job_dir):
    (job_dir / "r.0").write_text("another job's")
    script = """
        produce r.$N 10 res/1/r.$N; produce a/r.$N 10 res/1/a/r.$N; produce m.$N 10 res/1/n.$N
        echo said; [ $N = 0 ] || produce out.0 10 res/1/out.0.node-1
    """
    lines = {"+OutputDirectory": '"res/1"', "transfer_output_remaps": '"m.0 = n.0; m.1 = n.1"'}
    work = Work(pool, job_dir, script, nodes=2, **lines)
    work.assert_delivered()
    assert (job_dir / "res/1/out.0").read_text() == "said\n" * 2
    assert (job_dir / "r.0").read_text() == "another job's" and not (job_dir / "out.0").exists()
