"""`condor-mpi run` on one machine, as from a shell."""

import json
import os
import pty
import select
import signal
import subprocess

import pytest
from support import wait_until
from support.jobs.common import FAST, assert_crash_is_blamed
from support.waiting import WaitTimeout

STUBBORN = "trap '' INT TERM HUP; setsid sleep 600 & touch ready.$CONDOR_MPI_RANK; exec sleep 600"


def _run(pool, job_dir, *words, mpi=FAST, **options):
    words = ("run", "--mpi-prefix", mpi.prefix, "--oversubscribe", "-n", "2", *words)
    return pool.cli(*words, cwd=job_dir, check=False, **options)


def _of_the_user(pool):
    return [
        p
        for p in pool.processes("ap")
        if "_CONDOR_ANCESTOR" not in repr(p.environ) and p.uid == 1500
    ]


def _ranks(pool):
    return [p for p in _of_the_user(pool) if "CONDOR_MPI_RANK" in p.environ]


class Shell:
    """An interactive bash on a terminal of its own."""

    def __init__(self, pool, job_dir):
        self.pool, self.screen = pool, ""
        self.terminal, theirs = pty.openpty()
        # Whoever started the tests in the background has made them ignore INT.
        words = ("env", "--default-signal", "setsid", "--ctty", "bash", "--norc", "-i")
        argv = pool.command("ap", *words, user="submitter", cwd=job_dir)
        self.process = subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)

    def type(self, text):
        os.write(self.terminal, text.encode())

    def run(self, words):
        self.type(f"condor-mpi run --mpi-prefix {FAST.prefix} --oversubscribe -n 2 {words}\n")

    def expect(self, text):
        def seen():
            while select.select([self.terminal], [], [], 0)[0]:
                self.screen += os.read(self.terminal, 4096).decode()
            return text in self.screen

        try:
            wait_until(seen, 60, f"{text!r} on the terminal")
        except WaitTimeout as error:
            raise WaitTimeout(f"{error}, which shows:\n{self.screen}") from None

    def close(self):
        if self.terminal is not None:
            os.close(self.terminal)
            self.terminal = None
        self.process.wait(30)


@pytest.fixture
def shell(pool, job_dir):
    shell = Shell(pool, job_dir)
    yield shell
    shell.close()


def _start_stubborn(shell, job_dir, grace=600):
    (job_dir / "stubborn").write_text(STUBBORN)
    shell.run(f"--grace {grace} sh stubborn")
    wait_until(lambda: len(list(job_dir.glob("ready.*"))) == 2, 60, "the ranks")


def _nothing_is_left(pool, but=("bash",)):
    wait_until(lambda: not [p for p in _of_the_user(pool) if p.name not in but], 30, "all to end")
    assert not [
        *pool.path("ap", "/tmp").glob("*condor-mpi*"),
        *pool.path("ap", "/tmp").glob("hydra*"),
        *pool.path("ap", "/dev/shm").iterdir(),
    ]


def test_success_and_failure_are_those_of_a_job(pool, job_dir, mpi):
    hello, misbehave = (
        mpi.build(f"tests/support/programs/{name}.c") for name in ("hello", "misbehave")
    )
    done = _run(pool, job_dir, hello, mpi=mpi)
    assert (done.returncode, done.stderr, done.stdout.count("of 2 sum 1")) == (0, "", 2)
    done = _run(pool, job_dir, misbehave, "crash", 1, 0, mpi=mpi)
    assert done.returncode == 139
    assert_crash_is_blamed(done.stderr, mpi, 1, "node 0 (ap)")
    _nothing_is_left(pool)


def test_report_reads_the_record_of_a_run_that_hit_its_limit(pool, job_dir):
    done = _run(pool, job_dir, "--time-limit", "1", "sh", "-c", "while :; do :; done")
    assert done.returncode == 124
    [record] = (job_dir / ".condor-mpi").iterdir()
    report = json.loads(pool.cli("report", "--json", record.name, cwd=job_dir).stdout)
    assert report["cpu_seconds"] > 0
    assert "--time-limit" in pool.cli("report", record.name, cwd=job_dir).stdout


def test_a_checkpoint_exit_starts_the_program_again(pool, job_dir):
    count = "echo x >>state.$CONDOR_MPI_RANK; [ $(wc -l <state.$CONDOR_MPI_RANK) = 3 ] || exit 85"
    done = _run(
        pool, job_dir, "--checkpoint", "state.*", "--checkpoint-exit-code", "85", "sh", "-c", count
    )
    assert (done.returncode, (job_dir / "state.1").read_text()) == (0, "x\n" * 3)


def test_pipes_work_in_both_directions(pool, job_dir):
    assert _run(pool, job_dir, "cat", input="piped\n").stdout == "piped\n"
    line = f"condor-mpi run --mpi-prefix {FAST.prefix} yes | head -1; echo ${{PIPESTATUS[0]}}"
    assert pool.as_user("bash", "-c", line, cwd=job_dir).stdout == "y\n141\n"


def test_a_directory_that_cannot_be_written_is_no_obstacle(pool, job_dir):
    job_dir.chmod(0o555)
    done = _run(pool, job_dir, "echo", "fine")
    assert (done.returncode, done.stdout) == (0, "fine\nfine\n")


def test_a_wrapper_runs_in_a_terminal_too(pool, job_dir):
    pool.cli("wrapper", "--mpi-prefix", FAST.prefix, "-n", "1", "-o", "wrapper", cwd=job_dir)
    assert pool.as_user("./wrapper", "echo", "fine", cwd=job_dir).stdout == "fine\n"


def test_a_question_shows_before_its_answer_is_typed(shell):
    shell.run("""-n 1 sh -c 'printf "na%se? " m; read name; echo "hello $name"'""")
    shell.expect("name? ")
    shell.type("Ada\n")
    shell.expect("hello Ada")


def test_ctrl_c_starts_the_grace_and_a_second_one_kills(pool, job_dir, shell):
    _start_stubborn(shell, job_dir)
    shell.type("\x03")
    [events] = wait_until(
        lambda: list(job_dir.glob(".condor-mpi/*/events.jsonl")), 30, "the record"
    )
    wait_until(lambda: '"stopping"' in events.read_text(), 30, "the grace to begin")
    assert len(_ranks(pool)) == 4
    shell.type("\x03")
    shell.expect("stopped by SIGINT")
    shell.type("echo code $?\n")
    shell.expect("code 130")
    _nothing_is_left(pool)


def test_ctrl_c_also_ends_the_script_that_started_the_run(job_dir, shell):
    run = f"condor-mpi run --mpi-prefix {FAST.prefix} -n 1 sh -c ': >ready; exec sleep 600'"
    (job_dir / "script").write_text(f"{run}\n: >went-on\n")
    shell.type("bash script\n")
    wait_until((job_dir / "ready").exists, 60, "the rank")
    shell.type("\x03")
    shell.expect("stopped by SIGINT")
    shell.type("echo code $?\n")
    shell.expect("code 130")


def test_an_int_that_a_program_sends_twice_as_timeout_does_leaves_the_grace(pool, job_dir, shell):
    save = "trap ': >told; until [ -e go ]; do sleep 0.1; done; : >saved; exit' INT"
    (job_dir / "saver").write_text(f"{save}; : >ready; while :; do sleep 0.1; done")
    shell.run("-n 1 --grace 600 sh saver")
    wait_until((job_dir / "ready").exists, 60, "the rank")
    guardian = next(p for p in _of_the_user(pool) if {"run", "saver"} <= set(p.argv)).pid
    pool.on("ap", "sh", "-c", f"kill -INT {guardian}; until [ -e told ]; do sleep 0.1; done; "
            f"kill -INT {guardian}", cwd=job_dir)  # fmt: skip
    (job_dir / "go").touch()
    shell.expect("stopped by SIGINT")
    assert (job_dir / "saved").exists()


def test_a_run_in_the_background_stops_when_it_reads_the_terminal(pool, job_dir, shell):
    shell.type("set -b\n")
    shell.run("""-n 1 sh -c 'echo "hello $(head -1)"' &""")
    shell.expect("Stopped")
    wait_until(lambda: {p.state for p in _ranks(pool)} == {"T"}, 30, "the rank to stop")
    shell.type("fg\n")
    wait_until(lambda: {p.state for p in _ranks(pool)} == {"S"}, 30, "the rank to go on")
    shell.type("Ada\n")
    shell.expect("hello Ada")


def test_ctrl_z_and_fg_stop_and_resume_every_rank(pool, job_dir, shell):
    _start_stubborn(shell, job_dir, grace=0)
    shell.type("\x1a")
    wait_until(lambda: {p.state for p in _ranks(pool)} == {"T"}, 30, "the ranks to stop")
    shell.type("fg\n")
    wait_until(lambda: {p.state for p in _ranks(pool)} == {"S"}, 30, "the ranks to go on")


def test_a_closed_terminal_leaves_nothing(pool, job_dir, shell):
    _start_stubborn(shell, job_dir, grace=1)
    shell.close()
    _nothing_is_left(pool, but=())


@pytest.mark.parametrize("which", [0, 1], ids=["guardian", "supervisor"])
def test_kill_on_either_half_of_the_supervisor_leaves_nothing(pool, job_dir, shell, which):
    _start_stubborn(shell, job_dir)
    victim = [p for p in _of_the_user(pool) if "run" in p.argv][which]
    pool.kill("ap", victim.pid, signal.SIGKILL)
    _nothing_is_left(pool)


@pytest.mark.parametrize("chirp", [True, False])
def test_a_vanilla_job_runs_through_the_same_wrapper(pool, job_dir, chirp):
    job = pool.submit(
        job_dir,
        ["sh", "-c", "echo $CONDOR_MPI_SIZE | tee result.$CONDOR_MPI_RANK; exit 3"],
        nodes=1,
        mpi=FAST,
        universe="vanilla",
        machine_count=None,
        output="out",
        error="err",
        want_io_proxy=chirp,
    )
    job.wait_until(lambda: job.ended)
    assert job.attribute("ExitCode") == "3"
    assert ((job_dir / "out").read_text(), (job_dir / "result.1").read_text()) == ("2\n2\n", "2\n")
    assert (job_dir / ".condor-mpi" / job.id).exists() == chirp


def _small_tmpdir(pool):
    disk = pool.small_disk(8)
    return disk, pool.as_user("pwd", cwd=disk.job_dir).stdout.strip()


def test_a_full_tmpdir_is_named_without_a_long_wait(pool, job_dir):
    pool.cli("wrapper", "-o", "wrapper", cwd=job_dir)
    disk, folder = _small_tmpdir(pool)
    disk.fill()
    words = ("env", f"TMPDIR={folder}", "./wrapper", "--per-node", "true")
    done = pool.as_user(*words, cwd=job_dir, check=False, timeout=30)
    assert done.returncode == 125
    assert f"cannot write to {folder}: No space left" in done.stderr


@pytest.mark.parametrize("in_it", [False, True], ids=["TMPDIR", "working directory"])
def test_a_failure_on_a_full_disk_gets_no_advice_that_is_for_htcondor(pool, job_dir, in_it):
    _, folder = _small_tmpdir(pool)
    fill = f"cat /dev/zero >{folder}/all; exit 3"
    where = f"--chdir={folder}" if in_it else f"TMPDIR={folder}"
    words = ("env", where, "condor-mpi", "run", "--per-node", "sh", "-c", fill)
    done = pool.as_user(*words, cwd=job_dir, check=False)
    assert done.returncode == 3
    assert f"Less than 1 MiB was free in {folder}" in done.stderr
    assert "request_disk" not in done.stderr


@pytest.mark.parametrize("how", [["condor-mpi", "run"], ["./wrapper"]], ids=["run", "wrapper"])
def test_a_temporary_folder_in_which_nothing_may_run_is_passed_over(pool, job_dir, how):
    folder = pool.shared_dir()
    pool.on("ap", "mount", "-t", "tmpfs", "-o", "noexec", "tmpfs", folder)
    pool.undo.callback(pool.on, "ap", "umount", folder)
    pool.cli("wrapper", "-o", "wrapper", cwd=job_dir)
    hello = FAST.build("tests/support/programs/hello.c")
    words = [*how, "--mpi-prefix", FAST.prefix, "--oversubscribe", "-n", 2, hello]
    done = pool.as_user(*words, cwd=job_dir, env={"TMPDIR": folder}, check=False)
    assert (done.returncode, done.stdout.count(" of 2")) == (0, 2), done.stderr
