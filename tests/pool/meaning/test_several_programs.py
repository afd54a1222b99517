"""`a : b`, queue blocks, and how many ranks a submit file gets."""

import shutil

import pytest
from support import MPIS
from support.jobs.bare import bare_mpirun
from support.jobs.common import FAST
from support.jobs.submit_file import SEVERAL_QUEUES

APP = "tests/support/programs/app.c"


def lines_of(result):
    assert result.exit_code == 0, result.stderr
    return sorted(result.stdout.splitlines())


def test_a_colon_starts_another_program_as_under_mpirun(pool, job_dir, mpi):
    for name in "ab":
        shutil.copy(mpi.build(APP), job_dir / name)
    command = ["./a", "x", ":", "-n", 2, "./b", "y z"]
    expected = sorted(bare_mpirun(pool, job_dir, mpi, 1, command).splitlines())
    assert expected == ["0/3 app 0 [x]", "1/3 app 1 [y z]", "2/3 app 1 [y z]"]
    options = ["--mpi-prefix", mpi.prefix, "-N", 2, "-n", 1]
    job = pool.job(pool.cli("submit", *options, *command, cwd=job_dir).stdout, job_dir)
    assert lines_of(job.wait()) == expected


def test_a_colon_without_counts_is_refused_and_can_be_an_argument(pool, job_dir):
    command = [FAST.build(APP), ":", "x"]
    refused = pool.submit(job_dir, command, nodes=1, cpus=1, mpi=FAST).wait()
    assert (refused.exit_code, refused.stdout) == (125, "")
    assert "each needs its own -n" in refused.stderr and "--no-colon" in refused.stderr
    plain = pool.submit(job_dir, ["--no-colon", *command], nodes=1, cpus=1, mpi=FAST).wait()
    assert lines_of(plain) == ["0/1 app 0 [:] [x]"]


def test_request_cpus_decides_although_the_slots_are_larger(pool, job_dir):
    result = pool.submit(job_dir, [FAST.build(APP)], nodes=2, cpus=1, mpi=FAST).wait()
    assert lines_of(result) == ["0/2 app 0", "1/2 app 0"]


def queue(pool, job_dir, text, mpi=FAST, dag=False):
    pool.cli("wrapper", "--mpi-prefix", mpi.prefix, "-o", "wrapper", cwd=job_dir)
    shutil.copy(mpi.build(APP), job_dir)
    (job_dir / "job.sub").write_text(
        "universe = parallel\nexecutable = wrapper\ntransfer_input_files = app\nmachine_count = 1\n"
        f"should_transfer_files = yes\noutput = out\nerror = err\nlog = log\n{text}\n"
    )
    if dag:
        (job_dir / "job.dag").write_text("JOB A job.sub\n")
        said = pool.as_user("condor_submit_dag", "job.dag", cwd=job_dir).stdout
        return pool.job(int(said.partition("to cluster ")[2].partition(".")[0]) + 1, job_dir)
    done = pool.as_user("condor_submit", "-terse", "job.sub", cwd=job_dir, env=SEVERAL_QUEUES)
    return pool.job(done.stdout.split()[0], job_dir)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("arguments = ./app $(T)\nqueue T in (300, 400)", "`./app 300` and `./app 400`"),
        ("arguments = ./app $(Process)\nqueue 2", "`./app 0` and `./app 1`"),
        ("arguments = ./app\nenvironment = T=$(T)\nqueue T in (3, 4)", "differ in `environment`."),
    ],
    ids=["arguments", "process", "environment"],
)
@pytest.mark.both_suites
def test_a_sweep_is_refused_with_both_ways_out(pool, job_dir, text, said):
    result = queue(pool, job_dir, text).wait()
    assert (result.exit_code, result.stdout) == (125, "")
    assert all(words in result.stderr for words in (said, "one job for each point", "--mpmd"))


def test_blocks_that_differ_only_through_the_nodes_number_run_node_0s_command(pool, job_dir):
    result = queue(
        pool, job_dir, "arguments = ./app $(Node)\nqueue\nrequest_cpus = 2\nqueue"
    ).wait()
    assert lines_of(result) == [f"{rank}/3 app 0 [0]" for rank in range(3)]


@pytest.mark.parametrize("name", ["debian-mpich", "openmpi4"])
def test_mpmd_runs_each_blocks_command_on_its_own_slots(pool, job_dir, name):
    block = """arguments = "--mpmd sh -c './app $T `hostname`'"\n"""
    text = "".join(
        f'{block}environment = T={t}\nrequest_cpus = {cpus}\nrequirements = Machine == "ep{t}"\n'
        "queue\n"
        for t, cpus in ((1, 1), (2, 2), (3, 1))
    )
    assert lines_of(queue(pool, job_dir, text, MPIS[name]).wait()) == [
        "0/4 app 0 [1] [ep1]", "1/4 app 1 [2] [ep2]", "2/4 app 1 [2] [ep2]", "3/4 app 2 [3] [ep3]",
    ]  # fmt: skip


def test_a_sweep_is_refused_even_where_nodes_may_not_ask_the_queue(pool, job_dir):
    hidden = "/usr/bin/condor_q"
    for host in pool.execute_hosts:
        pool.on(host, "mv", hidden, f"{hidden}.away")
        pool.undo.callback(pool.on, host, "mv", f"{hidden}.away", hidden)
    result = queue(pool, job_dir, "arguments = ./app $(T)\nqueue T in (300, 400)").wait()
    assert (result.exit_code, "job.sub lets differ" in result.stderr) == (125, True)
    alike = queue(pool, pool.workdir(), "arguments = ./app $(Node)\nqueue\nqueue").wait()
    assert lines_of(alike) == ["0/2 app 0 [0]", "1/2 app 0 [0]"]


@pytest.mark.both_suites
def test_a_block_that_dagman_has_dropped_is_noticed(pool, job_dir):
    result = queue(pool, job_dir, "arguments = ./app\nqueue\nqueue", dag=True).wait()
    assert (result.exit_code, result.stdout) == (125, "")
    assert "job.sub has 2 queue statements, but only the first" in result.stderr
