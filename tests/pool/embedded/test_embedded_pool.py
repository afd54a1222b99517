"""`condor-mpi pool` and `condor-mpi demo` with real HTCondor, run as a user runs them."""

from __future__ import annotations

import contextlib
import json
import os
import pty
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from support.jobs.submit_file import DEFAULTS, quote_arguments, render
from support.newcomer import (
    IS_ROOT,
    SYSTEM_PYTHON,
    assert_pi_from_three_nodes,
    finish,
    new_user,
    shared_downloads,
    wait_for,
)

HELLO = 'echo "node $_CONDOR_PROCNO has $(command -v mpirun)"'


@pytest.fixture
def downloads(tmp_path_factory):
    return shared_downloads(tmp_path_factory)


@pytest.fixture
def newcomer():
    """Whoever runs the tests, with nothing downloaded."""
    with new_user() as user:
        yield user


@pytest.fixture
def user(newcomer, downloads):
    newcomer.use_downloads(downloads)
    return newcomer


@pytest.fixture(params=["ordinary user", "root", "root without user namespaces"])
def anyone(request, downloads):
    if request.param != "ordinary user" and not IS_ROOT:
        pytest.skip("needs root")
    with new_user(ordinary=request.param == "ordinary user") as user:
        user.use_checkout()
        user.use_downloads(downloads)
        if request.param == "root without user namespaces":
            user.script("bin/unshare", "echo 'unshare: Operation not permitted' >&2; exit 1")
        yield user


def test_pool_runs_a_job_from_a_shell_on_loopback_only_and_leaves_nothing(anyone):
    anyone.env["_CONDOR_COLLECTOR_HOST"] = "127.0.0.1:1"  # left over from another pool
    assert "The pool is up" in anyone.run("pool", "up").stdout
    addresses = {
        connection.laddr.ip for process in anyone.processes() for connection in connections(process)
    }
    assert addresses == {"127.0.0.1"}

    anyone.write_job(HELLO)
    shell = 'eval "$("$@" pool env)" && condor_submit job.sub && condor_status -af Name'
    assert "slot3@localhost" in finish(anyone.spawn("sh", "-c", shell, "-", *anyone.command)).stdout
    anyone.run("pool", "run", "condor_wait", "-wait", "90", "job.log")
    for node in range(3):
        output = (anyone.home / f"out.{node}").read_text()
        assert output.startswith(f"node {node} has {anyone.cache}/mpich")
    assert_jobs_keep_their_output(anyone)
    script = 'printf "<%s>" "$@"; [ "$(id -u)" != 0 ] && exit 7'
    ran = anyone.run("pool", "run", "--", "sh", "-c", script, "-", "", "a b", "--json", expect=7)
    assert ran.stdout == "<><a b><--json>"
    assert "not found" in anyone.run("pool", "run", "no-such-tool", expect=127).stderr
    assert "not executable" in anyone.run("pool", "run", "./job.sub", expect=126).stderr

    assert anyone.json("pool", "down") == {"up": False, "was_up": True}
    anyone.assert_nothing_left()


def assert_jobs_keep_their_output(user):
    user.run("wrapper", "--per-node", "--transfer-timeout=1", "--python", SYSTEM_PYTHON, "-o", "w")
    lines = {"executable": "w", "arguments": quote_arguments(["sh", "-c", "echo 42 >result"])}
    undeliverable = {"transfer_output_remaps": '"result=/proc/result"', "machine_count": 1}
    (user.home / "lost.sub").write_text(render({**DEFAULTS, **lines, **undeliverable}, [{}]))
    user.run("pool", "run", "sh", "-c", "condor_submit lost.sub && condor_wait -wait 90 log")
    [copy] = user.json("kept")
    assert Path(copy["path"], "files/result").read_text() == "42\n"
    shutil.rmtree(copy["path"])


def connections(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.net_connections("inet")
    return []


def test_jobs_of_every_kind_get_the_pools_path(user):
    user.env["PATH"] += ":" + (odd := """/it's "a b"/$(HOME)/$ENV(HOME)/#é""")
    user.run("pool", "up")
    user.script("job.sh", 'command -v mpirun; printf %s "$PATH"')
    for universe in ("vanilla", "parallel"):
        lines = {**DEFAULTS, "universe": universe, "executable": "job.sh", "machine_count": 1}
        (user.home / "job.sub").write_text(render({**lines, "output": universe}, [{}]))
        user.run("pool", "run", "sh", "-c", "condor_submit job.sub && condor_wait -wait 90 log")
        said = (user.home / universe).read_text()
        assert said.startswith(f"{user.cache}/mpich") and said.endswith(odd)
    own = {"universe": "vanilla", "environment": "PATH=/own", "output": "own"}
    (user.home / "job.sub").write_text(render({**lines, **own}, [{}]))
    user.run("pool", "run", "sh", "-c", "condor_submit job.sub && condor_wait -wait 90 log")
    assert (user.home / "own").read_text() == "/own"


def test_only_who_can_read_the_pools_token_gets_in(user):
    folder = Path(user.json("pool", "up")["folder"])
    assert folder.stat().st_mode & 0o077 == 0
    user.write_job(HELLO)
    stranger = (
        *("pool", "run", "env", "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS=FS,IDTOKENS"),
        *(f"_CONDOR_SEC_TOKEN{kind}_DIRECTORY={user.home}/none" for kind in ("", "_SYSTEM")),
        *(f"_CONDOR_SEC_PASSWORD_DIRECTORY={user.home}/none", "condor_submit", "job.sub"),
    )
    assert "AUTHENTICATE" in user.run(*stranger, expect=1).stderr
    assert user.json("pool", "status")["jobs"] == []


def test_up_twice_at_once_gives_one_pool_whose_shape_stays(user):
    both = [user.start("pool", "up", "--nodes", "2", "--cpus", "3", "--json") for _ in range(2)]
    first, second = (json.loads(finish(process).stdout) for process in both)
    assert first == second
    assert [slot["cpus"] for slot in first["slots"]] == [3, 3]
    assert len(user.running("/condor_schedd")) == 1
    assert "already up" in user.run("pool", "up").stderr
    assert "pool down" in user.run("pool", "up", "--nodes", "3", expect=125).stderr

    Path(first["folder"], "plan.json").write_text("{}")
    assert "another release" in user.run("pool", "status", expect=125).stderr
    assert user.json("pool", "down")["was_up"]


def test_mpi_named_by_its_launcher_becomes_the_pools_mpirun(user):
    launcher = user.script("opt/mpirun.other", "echo the other MPI")
    user.run("pool", "up", "--nodes", "1", "--mpi-prefix", str(launcher))
    assert user.run("pool", "run", "mpirun").stdout == "the other MPI\n"


def test_down_ends_a_job_that_ignores_signals_and_leaves_its_session(user):
    user.run("pool", "up")
    user.write_job(
        "trap '' TERM QUIT HUP; mkdir shut; touch shut/in; chmod 0 shut\n"
        "(setsid sleep 86400 &); exec sleep 86400"
    )
    user.run("pool", "run", "condor_submit", "job.sub")
    wait_for(lambda: len(user.running("86400")) == 6)
    (job,) = user.json("pool", "status")["jobs"]
    assert (job["id"], job["state"], job["nodes"]) == ("1.0", "running", 3)
    user.run("pool", "down")
    user.assert_nothing_left()


def test_pool_whose_keeper_or_master_is_killed_is_down_and_starts_again(user):
    for victims in ([0], [1], [0, 1]):
        user.run("pool", "up")
        keeper_and_master = user.running("/condor_master")
        assert len(keeper_and_master) == 2
        for signal_number in (signal.SIGSTOP, signal.SIGKILL):  # so neither sees the other die
            for victim in victims:
                keeper_and_master[victim].send_signal(signal_number)
        if len(victims) == 1:
            wait_for(lambda: not user.processes())
        wait_for(lambda: not user.running("/condor_master"))
        assert user.json("pool", "status", expect=1) == {"up": False}
    assert user.json("pool", "down") == {"up": False, "was_up": False}
    user.assert_nothing_left()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_interrupted_up_leaves_no_daemon(user, number):
    up = user.start("pool", "up")
    wait_for(lambda: user.running("/condor_master"))
    os.killpg(up.pid, number)
    finish(up, 130 if number == signal.SIGINT else -number)
    wait_for(lambda: not user.processes())
    user.run("pool", "status", expect=1)


def test_two_demos_at_once_spare_each_other_and_the_users_pool(user):
    user.run("pool", "up")
    schedd = user.running("/condor_schedd")
    for_people = user.start("demo", "--keep", "kept job")
    for_programs = user.start("demo", "--json")
    assert_pi_from_three_nodes(json.loads(finish(for_programs).stdout))
    shown = finish(for_people)
    assert "pi = 3.14159265359" in shown.stdout
    assert "\x1b" not in shown.stdout + shown.stderr
    assert "Fetching" not in shown.stderr
    kept = {path.name for path in (user.home / "kept job").iterdir()}
    assert {"mpi-wrapper", "pi.py", "pi.sub", "pi.out.0", "pi.log"} <= kept
    assert "not an empty folder" in user.run("demo", "--keep", "kept job", expect=125).stderr

    assert user.running("/condor_schedd") == schedd
    assert user.json("pool", "status")["jobs"] == []
    user.run("pool", "down")
    user.assert_nothing_left()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_demo_interrupted_in_mid_job_leaves_nothing(user, number):
    demo = user.start("demo")
    wait_for(lambda: user.running("/condor_shadow"))
    os.killpg(demo.pid, number)
    if number == signal.SIGINT:
        assert finish(demo, 130).stderr.endswith("condor-mpi: interrupted.\n")
    else:
        finish(demo, -number)
        wait_for(lambda: not user.processes())
    user.assert_nothing_left()


def test_slots_that_a_crashed_schedd_had_claimed_run_jobs_again(user):
    user.run("pool", "up")
    [schedd] = user.running("/condor_schedd")
    user.write_job(HELLO)
    queue_empty = 'until ids=$(condor_q -af ClusterId) && [ -z "$ids" ]; do sleep 0.1; done'
    # The second submission also forces the first job's end to disk, or that job would come back.
    submit_both = f"condor_submit job.sub && {queue_empty} && condor_submit hold=true job.sub"
    crash = f"kill -KILL {schedd.pid}"  # while it keeps the slots for a next job
    user.run("pool", "run", "sh", "-c", f"{submit_both} && {crash}")
    wait_for(lambda: not schedd.is_running())
    user.run("pool", "run", "sh", "-c", "until condor_release 2; do sleep 0.1; done")
    user.run("pool", "run", "condor_wait", "-wait", "90", "job.log", "2")
    assert "005 (002.000.000)" in (user.home / "job.log").read_text()


def test_demo_uses_what_is_installed_and_replaces_an_mpi_that_does_not_work(user):
    installed = user.home / "opt/condor"
    shutil.copytree(next(user.cache.glob("htcondor-*")), installed, symlinks=True)
    user.env["PATH"] += f":{installed}/bin"
    user.script("bin/condor_submit", "exit 1")  # tools without daemons come first on PATH
    user.script("bin/mpirun", "echo 'mpirun: no licence' >&2; exit 1")

    refused = user.run("demo", "--mpi-prefix", str(user.home), expect=125)
    assert "mpirun: no licence" in refused.stderr
    done = user.run("demo", "--json")
    assert f"does not work with the MPI in {user.home}" in done.stderr
    result = json.loads(done.stdout)
    assert_pi_from_three_nodes(result)
    assert (result["htcondor"]["prefix"], result["htcondor"]["fetched"]) == (str(installed), False)
    assert result["mpi"]["fetched"]

    user.script("opt/condor/sbin/condor_master", "echo 'cannot load libfoo' >&2; exit 1")
    failed = user.run("pool", "up", expect=125)
    assert "master ended" in failed.stderr
    assert "cannot load libfoo" in failed.stderr
    user.assert_nothing_left()


def test_demo_whose_job_fails_shows_why_and_leaves_nothing(user):
    python = user.home / "python"
    python.mkdir()
    (python / "sitecustomize.py").write_text(
        "import os\nif os.environ.get('_CONDOR_PROCNO') == '1':\n"
        "    os.write(2, b'out of luck\\n')\n    os._exit(7)\n"
    )
    (python / "mpi4py").symlink_to(next(user.cache.glob("mpi4py-*/mpi4py")))
    user.env["PYTHONPATH"] = str(python)  # makes it the user's own mpi4py, which the job gets
    error = user.run("demo", expect=125).stderr
    assert "the demo's job ended with exit code 7" in error
    assert "out of luck" in error
    user.assert_nothing_left()


def test_interrupted_fetch_ends_apt_and_leaves_no_part_in_the_cache(newcomer):
    newcomer.script("bin/apt-get", "exec sleep 86400")
    for number in (signal.SIGINT, signal.SIGTERM):
        demo = newcomer.start("demo")
        wait_for(lambda: newcomer.running("86400"))
        demo.send_signal(number)
        finish(demo, 128 + number)
        newcomer.assert_nothing_left()
        assert os.listdir(newcomer.cache) == ["lock"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (None, "this machine has no apt"),
        ("deb file:{home}/mirror noble main", "none of apt's sources is a Debian mirror"),
        ("deb file:{home}/mirror bookworm main", "apt failed"),
    ],
)
def test_where_apt_cannot_fetch_htcondor_the_error_says_what_to_install(newcomer, source, reason):
    home = newcomer.home
    if source is None:
        (newcomer.bin / "apt-get").unlink()
    else:
        (home / "sources.list").write_text(source.format(home=home) + "\n")
        (home / "apt.conf").write_text(
            f'Dir::Etc::SourceList "{home}/sources.list"; Dir::Etc::SourceParts "{home}/none";'
            f'Dir::Cache "{home}";\n'
        )
        newcomer.env["APT_CONFIG"] = str(home / "apt.conf")
    error = newcomer.run("demo", expect=125).stderr
    assert reason in error
    assert "Next: install HTCondor" in error


def test_where_pip_cannot_fetch_an_mpi_the_error_says_what_to_install(newcomer, downloads):
    newcomer.env["PATH"] += f":{next(downloads.glob('condor-mpi/htcondor-*'))}/sbin"
    newcomer.env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(newcomer.home))
    error = newcomer.run("pool", "up", expect=125).stderr
    assert "No matching distribution" in error
    assert "Next: install Open MPI or MPICH" in error


@pytest.mark.parametrize("no_color", ["", "1"])
def test_progress_is_animated_on_a_terminal_unless_no_color_is_set(newcomer, no_color):
    newcomer.script(
        "bin/apt-get",
        "case $1 in indextargets) echo file:/none bookworm;; *) echo dlstatus:1:50:x; exit 1; esac",
    )
    newcomer.env.update(TERM="xterm", NO_COLOR=no_color)
    screen, terminal = pty.openpty()
    process = newcomer.start("pool", "up", stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):
        while data := file.read(4096):
            shown += data
    finish(process, 125)
    assert b"Reading Debian's package list" in shown
    assert (b"\x1b[" in shown) == (not no_color)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pool"], "ACTION"),
        (["pool", "sideways"], "invalid choice"),
        (["pool", "up", "--nodes", "0"], "from 1 to 64"),
        (["pool", "up", "--mpi-prefix", "nowhere"], "there is no MPI at nowhere"),
        (["pool", "run"], "a COMMAND is required"),
        (["pool", "run", "true"], "`condor-mpi pool up` starts it"),
        (["pool", "env"], "`condor-mpi pool up` starts it"),
    ],
)
def test_misuse_is_explained_before_anything_is_fetched(newcomer, arguments, message):
    refused = newcomer.run(*arguments, expect=125)
    assert message in refused.stderr
    assert refused.stdout == ""
    assert not newcomer.cache.exists()


def test_folder_that_htcondor_would_misread_is_refused(newcomer):
    newcomer.env["XDG_STATE_HOME"] = str(newcomer.home / "my state")
    assert "set XDG_STATE_HOME" in newcomer.run("pool", "up", expect=125).stderr
