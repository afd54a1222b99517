"""A group has one id and one exit code, and what is done to one member is done to all."""

import pytest
from support import MPIS
from support.jobs import events
from support.jobs.common import FAST
from support.jobs.groups import (
    WAYS,
    GroupWork,
    ask,
    await_empty_queue,
    from_template,
    gather_log,
    start,
    statuses,
)

HELD = "5"
each_way = pytest.mark.parametrize("way", WAYS)


@pytest.mark.both_suites
def test_submit_chooses_a_group_says_why_and_runs_one_world(pool, job_dir):
    mpi = MPIS["openmpi5"]
    words = (
        "-N",
        3,
        "-c",
        2,
        "--mpi-prefix",
        mpi.prefix,
        mpi.build("tests/support/programs/hello.c"),
    )
    done = pool.cli("submit", "--wait", "--name", "job", *words, cwd=job_dir)
    assert "a group of ordinary jobs, as the pool has no dedicated slots" in done.stderr
    assert done.stdout.count(" of 6 sum") == 6
    job = pool.job(1, job_dir)
    assert job.wait().stdout == done.stdout
    await_empty_queue(job)
    assert {path.name for path in job_dir.iterdir()} == {
        ".condor-mpi", "job-1.out", "job-1.err", "job-1.log",
    }  # fmt: skip
    assert ask(job, "why")["restarts"] == []
    assert 0 <= ask(job, "report")["gathering_slot_seconds"] < 3 * 35


@pytest.mark.both_suites
def test_the_template_gives_the_programs_code_even_if_that_is_a_members_own(pool, job_dir):
    work = GroupWork(pool, job_dir, "produce r.$N 10; echo out $N; code=75", way="template")
    result = work.assert_done(exit_code=75)
    assert sorted(result.stdout.splitlines()) == ["out 0", "out 1", "out 2"]
    ends = {e.proc: e.find(r"return value (\d+)") for e in work.job.events(events.TERMINATED)}
    assert ends == {0: "75", 1: "0", 2: "0"}
    assert pool.cli("wait", f"{work.job.cluster}.2", check=False).returncode == 75


def test_commands_reach_it_by_any_members_id(pool, job_dir):
    script = "trap 'produce saved.$N 10; exit' TERM; trap 'echo warned' USR1; echo $N >here"
    work = GroupWork(pool, job_dir, script, gated=True)
    work.wait_until_written()
    job, member = work.job, f"{work.job.cluster}.1"
    [listed] = pool.cli("status", cwd=pool.workdir()).stdout.splitlines()[1:]
    assert listed.split()[:2] == [job.id, "running"]
    pool.cli("get", member, "--node", 2, "here", cwd=(elsewhere := pool.workdir()))
    assert (elsewhere / "here").read_text() == "2\n"
    pool.cli("signal", member, "USR1")
    job.wait_until(lambda: pool.cli("logs", member).stdout == "warned\n" * 3)
    pool.cli("suspend", member)
    assert ask(job, "status")["phase"] == "suspended"
    pool.cli("resume", member)
    pool.cli("stop", member)
    work.assert_done(exit_code=143)


@each_way
@pytest.mark.both_suites
def test_holding_one_member_holds_all_and_uses_up_no_restart(pool, job_dir, way):
    work = GroupWork(pool, job_dir, "produce r.$N 10", "--max-restarts", 0, gated=True, way=way)
    work.wait_until_written()
    job = work.job
    pool.as_user("condor_hold", f"{job.cluster}.2")
    job.wait_until(lambda: statuses(job) == [HELD] * 3 and not pool.surviving_processes())
    why = ask(job, "why")
    assert why["reason"] == "held" and "via condor_hold" in why["text"]
    work.finish()
    job.release()
    work.assert_done(runs=2)


def test_a_hold_that_is_released_at_once_uses_up_no_restart_either(pool, job_dir):
    script = "produce r.$N 10; [ $CONDOR_MPI_ATTEMPT = 1 ] || exit 0"
    work = GroupWork(pool, job_dir, script, "--max-restarts", 0, gated=True, way="template")
    work.wait_until_written()
    cluster = work.job.cluster
    pool.as_user("sh", "-ec", f"condor_hold {cluster}.1; condor_release {cluster}")
    work.assert_done(runs=2)
    assert "held" in ask(work.job, "why")["restarts"][0]["cause"]


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_script_finds_mpirun_and_the_usual_commands(pool, job_dir, nodes):
    """HTCondor gives a vanilla job no PATH."""
    for host in pool.execute_hosts:
        pool.path(host, "/usr/local/bin/site-echo").symlink_to("/bin/echo")
    (job_dir / "job.sh").write_text("#!/bin/sh\nmpirun site-echo rank\nsite-echo script\n")
    result = start(pool, job_dir, ["./job.sh"], nodes).wait()
    assert (result.exit_code, result.stdout) == (0, "rank\n" * nodes + "script\n"), result.stderr


@each_way
def test_holding_an_idle_member_frees_the_others_slots(pool, job_dir, way):
    work = GroupWork(
        pool, job_dir, "", "--force" * (way == "submit") or "--label", nodes=4, way=way
    )
    job = work.job
    job.wait_until(lambda: len(gather_log(job, "arrived")) == 3)
    pool.as_user("condor_hold", f"{job.cluster}.{statuses(job).index('1')}")
    job.wait_until(lambda: statuses(job) == [HELD] * 4, 120)
    assert work.runs == 0
    pool.cli("rm", job.id)
    await_empty_queue(job)


@each_way
@pytest.mark.both_suites
def test_removing_one_member_removes_all(pool, job_dir, way):
    work = GroupWork(pool, job_dir, "produce r.$N 10", gated=True, way=way)
    work.wait_until_written()
    pool.as_user("condor_rm", f"{work.job.cluster}.1")
    assert pool.cli("wait", work.job.id, check=False).returncode == 143
    await_empty_queue(work.job)
    work.assert_whole()
    assert (work.runs, pool.surviving_processes()) == (1, [])
    assert "with its whole group, of which member" in pool.cli("why", work.job.id).stdout


@pytest.mark.both_suites
def test_as_a_dag_node_it_succeeds_only_as_a_whole(pool, job_dir):
    runs = pool.shared_dir()
    program = job_dir / "solver"
    program.write_text(
        f"#!/bin/sh\necho >>{runs}/$1.$CONDOR_MPI_RANK; cat first.2 >/dev/null 2>&1 && echo seen\n"
        'touch $1.$CONDOR_MPI_RANK; [ "$1.$CONDOR_MPI_RANK" != second.2 ] || exit 7\n'
    )
    program.chmod(0o755)
    words = "--ranks-per-node", 1, "./solver", "$(JOB)"
    from_template(pool, job_dir, words, 3, transfer_input_files="solver $(more)")
    (job_dir / "jobs.dag").write_text(
        "JOB first job.sub\nJOB second job.sub\nJOB third job.sub\n"
        'VARS second more=", first.2"\nPARENT first CHILD second\nPARENT second CHILD third\n'
    )
    quickly = {"_CONDOR_DAGMAN_USER_LOG_SCAN_INTERVAL": "1"}
    said = pool.as_user("condor_submit_dag", "jobs.dag", cwd=job_dir, env=quickly).stdout.split()
    assert pool.job(said[said.index("cluster") + 1], job_dir).wait(180).exit_code == 1
    assert "failed with status 7" in (job_dir / "jobs.dag.dagman.out").read_text()
    assert (runs / "second.2").read_text() == "\n" and not list(runs.glob("third.*"))
    assert "seen" in (job_dir / "job-3.out").read_text()
    assert pool.as_user("condor_q", "-af", "ClusterId").stdout == ""


@pytest.mark.parametrize(
    ("words", "lines", "said"),
    [
        (["--no-such", "true"], {}, "there is no option --no-such"),
        (["echo", "$(ProcId)"], {}, "different `arguments`"),
        (["true"], {"MY.CondorMpiGroupSize": 2}, "must be the number of jobs that were queued, 3"),
        (["true"], {"on_exit_remove": "true"}, "`on_exit_remove` must refer to"),
    ],
    ids=["option", "sweep", "size", "policy"],
)
def test_a_wrong_submit_file_fails_once_and_leaves_no_member(pool, job_dir, words, lines, said):
    job = start(pool, job_dir, words, way="template", **lines)
    result = job.wait()
    assert (result.exit_code, result.stdout, result.starts) == (125, "", 1)
    assert said in result.stderr
    await_empty_queue(job)


def test_it_runs_in_a_shared_directory(make_pool):
    pool = make_pool(2, shared_filesystem=True)
    words = "--group", "--shared-fs", "-N", 2, "--mpi-prefix", FAST.prefix, "--wait", "pwd"
    done = pool.cli("submit", *words, cwd=(job_dir := pool.workdir()))
    assert done.stdout == (job_dir / "pwd-1.out").read_text() == f"{job_dir}\n" * 2
    assert pool.job(1, job_dir).attribute("JobUniverse") == "5"


@pytest.mark.parametrize(("nodes", "member", "named"), [(3, 1, "member 1.1"), (1, 0, "it")])
def test_why_names_what_htcondor_has_suspended_and_the_way_out(pool, job_dir, nodes, member, named):
    work = GroupWork(pool, job_dir, "produce r.$N 10", nodes=nodes, gated=True)
    job = work.job
    work.wait_until_written()
    pool.as_user("condor_suspend", f"{job.cluster}.{member}")
    job.wait_until(lambda: "7" in statuses(job))
    why = ask(job, "why")
    assert (why["reason"], why["restarts"]) == ("suspended", [])
    assert f"HTCondor has suspended {named.replace('1.', f'{job.cluster}.')}," in why["text"]
    assert "suspended" in pool.cli("status", job.id).stdout
    pool.as_user(*why["next_step"].split("`")[1].split())
    work.finish()
    work.assert_done()
