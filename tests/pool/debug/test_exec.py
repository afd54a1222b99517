"""`exec` and `shell` run the owner's commands inside a job, and never disturb it."""

import json
from contextlib import closing

import pytest
from support.jobs.debugging import Terminal, start_waiting, submit, with_debuggers
from support.waiting import wait_until


def execute(job, *words, **options):
    return job.pool.cli("exec", job.id, *words, check=False, **options)


def in_shell(job, line):
    return job.pool.as_user("sh", "-c", line.replace("EXEC", f"condor-mpi exec {job.id}")).stdout


@pytest.mark.parametrize(("kind", "suite"), [("--no-group", "trixie"), ("--group", "forky")])
def test_it_runs_on_any_node_with_its_input_output_and_exit_code(pool, job_dir, kind):
    job, gate = start_waiting(
        pool, job_dir, kind, "-x", "A=é b", first="echo $CONDOR_MPI_RANK >own; "
    )
    script = 'cat own; echo "$A $CONDOR_MPI_RANK ${PMI_RANK-none}" >&2; exit $CONDOR_MPI_NODE'
    done = execute(job, "--node", 1, "--", "sh", "-c", script)
    assert (done.returncode, done.stdout, done.stderr) == (1, "1\n", "é b 1 none\n")
    done = execute(job, "--all", "--", "sh", "-c", "printf 'a\\n%s' $(cat own)")
    assert sorted(done.stdout.splitlines()) == ["0: 0", "0: a", "1: 1", "1: a"]
    results = json.loads(execute(job, "--all", "--json", "--", "sh", "-c", script).stdout)
    assert [(one["exit_code"], one["stdout"]) for one in results] == [(0, "0\n"), (1, "1\n")]
    sums = in_shell(job, "seq 1500000 | EXEC --node 1 cat | cksum; seq 1500000 | cksum").split("\n")
    assert sums[0] == sums[1]
    assert in_shell(job, "EXEC yes | head -n 1") == "y\n"
    assert in_shell(job, "seq 2 | while read n; do EXEC -- cat; echo $n; done") == "1\n2\n"
    assert in_shell(job, "f() { EXEC --stdin cat; }; echo data | f") == "data\n"
    assert execute(job, "--", "sh", "-c", "kill -TERM $$").returncode == 143
    for words, code, text in (
        (["--", "no-such-command"], 127, "no-such-command"),
        (["--node", 2, "true"], 125, "it has no node 2"),
        ([], 125, "no command was given"),
    ):
        done = execute(job, *words)
        assert (done.returncode, text in done.stderr) == (code, True), done.stderr
    if kind == "--group":
        said = pool.cli("exec", f"{job.cluster}.1", "--", "true", check=False).stderr
        assert "does not choose a node" in said
        assert pool.cli("exec", f"{job.cluster}.1", "--node", 1, "cat", "own").stdout == "1\n"
    for user in ("colleague", "root"):
        assert "is not yours" in execute(job, "true", user=user).stderr
    assert "yes" not in [process.name for process in pool.processes(*pool.execute_hosts)]
    gate.touch()
    assert job.wait().exit_code == 0
    assert "is not running" in execute(job, "true").stderr


def test_a_shell_has_a_terminal_and_dies_with_the_job(pool, job_dir):
    job, gate = start_waiting(pool, job_dir, "--grace", "10m")
    assert "needs a terminal" in pool.cli("shell", job.id, check=False).stderr
    with closing(Terminal(pool, "condor-mpi", "shell", job.id, "--node", 1)) as terminal:
        terminal.type("echo node=$CONDOR_MPI_NODE; stty size\r")
        terminal.expect(r"node=1\s+24 80")
        terminal.resize(30, 100)
        terminal.type(
            "until [ \"$(stty size)\" = '30 100' ]; do sleep 0.1; done; top; echo top=$?\r"
        )
        terminal.expect("PID USER")
        terminal.type("q")
        terminal.expect("top=0")
        terminal.type("sh -c 'echo sle$0; exec sleep 600' eping\r")
        terminal.expect("sleeping")
        terminal.type("\x03echo code=$?\r")
        terminal.expect("code=130")
        terminal.type("exit 7\r")
        assert (terminal.process.wait(60), terminal.is_as_before()) == (7, True)
    with closing(Terminal(pool, "condor-mpi", "shell", job.id)) as terminal:
        terminal.type("trap '' HUP TERM; setsid sleep 600 & echo do$''ne; sleep 600\r")
        terminal.expect("done")
        gate.touch()
        assert job.wait().exit_code == 0
        terminal.expect("the shell was closed: the job's ranks have ended")
    wait_until(lambda: not pool.surviving_processes())
    assert {path.name for path in job_dir.iterdir() if "job-" not in path.name} == {".condor-mpi"}


def test_a_debugger_that_holds_a_rank_does_not_delay_a_stop(pool, job_dir):
    job, _ = start_waiting(pool, job_dir, "--grace", "10m", *with_debuggers(pool, "gdb"))
    with closing(Terminal(pool, "condor-mpi", "shell", job.id)) as terminal:
        terminal.type("gdb -q -p $(pgrep -o -f 'sh -c touc[h].*RANK' -P $PPID)\r")
        terminal.expect(r"(?s)Attaching.* in .*\(gdb\)")
        pool.cli("stop", job.id)
        assert job.wait().exit_code == 143


@pytest.mark.parametrize("setting", ["ENABLE_SSH_TO_JOB", "STARTER.CONDOR_MPI_EXEC"])
def test_a_site_can_forbid_it(make_pool, setting):
    pool = make_pool(2, slots=1, host_config={"ep2": f"{setting} = False"})
    job, _ = start_waiting(pool, pool.workdir())
    codes = {job.host_of(n): execute(job, "--node", n, "true") for n in (0, 1)}
    assert (codes["ep1"].returncode, codes["ep2"].returncode) == (0, 125)
    assert f"{setting.rpartition('.')[2]} = False" in codes["ep2"].stderr


def test_a_look_at_a_file_that_nodes_share_does_not_end_the_job(pool, job_dir):
    first = "dd if=/dev/urandom of=part bs=64k count=1 seek=$CONDOR_MPI_RANK conv=notrunc 2>&-; "
    job, gate = start_waiting(pool, job_dir, first=first)
    assert execute(job, "--all", "cksum", "part").returncode == 0
    gate.touch()
    result = job.wait()
    assert (result.exit_code, (job_dir / "part").stat().st_size) == (0, 2 << 16)
    assert "if it was your `exec` or `shell`" in result.stderr


def test_a_read_that_may_have_been_the_jobs_own_does_not_pass_for_a_success(pool, job_dir):
    notes = pool.shared_dir()
    script = f"""#!/bin/sh
        mpirun sh -c 'dd if=/dev/urandom of=part bs=64k count=1 seek=$CONDOR_MPI_RANK conv=notrunc'
        touch {notes}/ready; until [ -e {notes}/go ]; do sleep 0.1; done
        cksum part >sum; mpirun true; echo last >end
    """
    (job_dir / "job.sh").write_text(script)
    (job_dir / "job.sh").chmod(0o755)
    job = submit(pool, job_dir, "-N", 2, "./job.sh")
    job.wait_until((notes / "ready").exists)
    execute(job, "--", "sh", "-c", f"touch {notes}/go; sleep 600")
    result = job.wait()
    assert (result.exit_code, (job_dir / "end").read_text()) == (125, "last\n")
    assert (job_dir / "part").stat().st_size == 2 << 16
    assert "if it was your command, use the output as it is" in pool.cli("why", job.id).stdout


def test_the_api_does_the_same(pool, job_dir):
    job, gate = start_waiting(pool, job_dir, "--group", *with_debuggers(pool, "eu-stack"))
    program = f"""if True:
        import condor_mpi
        job = condor_mpi.Job({job.id!r})
        print([(one.node, one.exit_code) for one in job.exec(["sh", "-c", "exit 3"], node=None)])
        print(sorted(rank for stack in job.stacks() if stack.frames for rank in stack.ranks))
        print("shell gave", job.shell(1), flush=True)
    """
    with closing(Terminal(pool, "python3", "-c", program)) as terminal:
        terminal.expect(r"(?s)\[\(0, 3\), \(1, 3\)\]\s+\[0, 1\].*\$ ")
        terminal.type("exit 4$CONDOR_MPI_NODE\r")
        terminal.expect("shell gave 41")
    gate.touch()
    assert job.wait().exit_code == 0
