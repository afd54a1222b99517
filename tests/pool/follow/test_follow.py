"""Following and steering jobs that were submitted with plain condor_submit."""

import json
import os
import pty
import re
import signal
import threading

from support import wait_until
from support.jobs import events
from support.jobs.following import (
    ask,
    ask_json,
    await_lines,
    record,
    recorded,
    refusal,
    start,
    submit,
)
from support.software.cache import CLONE

UNTIL_STOP = "while [ ! -e STOP ]; do sleep 0.2; done"


def ranks(job):
    shells = [p for p in job.processes() if p.name == "sh" and p.argv[-1].startswith("trap")]
    return [p for p in shells if "hydra_pmi_proxy" not in p.argv[-1]]


def signal_command(pool, word, number):
    """Signal our own `condor-mpi WORD` on the access point."""
    [process] = [p for p in pool.processes("ap") if p.name == "condor-mpi" and word in p.argv]
    pool.kill("ap", process.pid, number)


def test_owner_alone_signals_suspends_resumes_and_stops_every_rank(pool, job_dir):
    job = submit(
        pool,
        job_dir,
        'trap "echo usr1 $PMI_RANK" USR1; trap "sleep 2; echo ok > saved$PMI_RANK; exit" TERM; '
        "echo up; mkfifo p$PMI_RANK; while :; do read line <> p$PMI_RANK; done",
        nodes=2,
        options=["--grace", "0"],
    )
    await_lines(job, 4)
    for user in ("colleague", "root"):
        assert "only its owner" in refusal(job, "stop", user=user, cwd=None)
    assert "write a signal as USR1" in refusal(job, "signal", "USR9")
    assert "hours or minutes" in refusal(job, "stop", "--grace", "1:30")

    assert "SIGUSR1 reached 4 ranks" in ask(job, "signal", "usr1").stderr
    await_lines(job, 8)
    ask(job, "suspend")
    assert [rank.state for rank in ranks(job)] == ["T"] * 4
    job.wait_until(lambda: recorded(job, "suspended"))
    assert ask_json(job, "status")["phase"] == "suspended"
    ask(job, "resume")
    assert "T" not in [rank.state for rank in ranks(job)]

    assert "have 5 min to save" in ask(job, "stop", "--grace", "5m").stderr
    assert ask(job, "wait", check=False).returncode == 143
    assert sorted(path.name for path in job_dir.glob("saved*")) == [f"saved{n}" for n in range(4)]
    assert sorted(re.findall(r"usr1 (\d)", job.wait().stdout)) == ["0", "1", "2", "3"]
    assert "it has ended" in refusal(job, "suspend")


def test_command_that_was_given_up_never_acts_later(pool, job_dir):
    job = submit(pool, job_dir, f"echo up; {UNTIL_STOP}", nodes=1)
    await_lines(job, 2)
    commands = pool.path("ap", recorded(job, "attempt")[0]["spool"]) / "commands.1"
    with pool.frozen(job.host_of(0), job.wrapper_pid(0)):
        assert "does not answer" in ask(job, "status").stderr
        stop = start(job, "stop")
        job.wait_until(lambda: b'"stop"' in commands.read_bytes())
        signal_command(pool, "stop", signal.SIGINT)
        stop.communicate(timeout=60)

    (job_dir / "STOP").touch()
    ask(job, "put", "STOP")
    assert job.wait().exit_code == 0


def test_files_on_any_node_are_listed_fetched_sent_and_followed(pool, job_dir):
    job = submit(
        pool,
        job_dir,
        'mkdir "d é"; echo $PMI_RANK > "d é/a b"; ln -s "a b" "d é/link"; echo first > my.log; '
        f"echo up; {UNTIL_STOP}; cat in/deep/x >> my.log; echo last $PMI_RANK >> my.log",
        nodes=2,
        options=["--ranks-per-node", "1"],
    )
    following = start(job, "logs", "-f", "--file", "my.log", "--node", "1")
    await_lines(job, 2)
    assert following.stdout.readline() == "first\n"
    listed = ask_json(job, "ls", "--node", "1", "d é")
    assert [(file["path"], file["size"], file["target"]) for file in listed] == [
        ("d é/a b", 2, None),
        ("d é/link", 0, "a b"),
    ]
    (job_dir / "peek").mkdir()
    ask(job, "get", "d é", "--node", "1", "--to", "peek")
    assert (job_dir / "peek/d é/link").read_text() == "1\n"
    assert "nope: No such file" in refusal(job, "get", "nope")
    assert "nope: No such file" in refusal(job, "put", "nope")
    assert "no node 2" in refusal(job, "ls", "--node", "2")
    (job_dir / "peek/my.log").mkdir()
    assert "is in the way" in refusal(job, "get", "my.log", "--to", "peek")

    (job_dir / "deep").mkdir()
    (job_dir / "deep/x").write_text("sent\n")
    (job_dir / "STOP").touch()
    ask(job, "put", "deep", "--node", "1", "--to", "in")
    for node in (0, 1):
        ask(job, "put", "STOP", "--node", node)
    assert following.stdout.read() == "sent\nlast 1\n"
    assert following.wait(60) == 0
    result = job.wait()
    assert (result.exit_code, result.starts) == (0, 1)
    assert ask(job, "logs", "--file", "./my.log").stdout == "first\nlast 0\n"
    assert not list((record(job) / "exchange").iterdir())


def test_output_shows_while_the_job_runs_and_after_it_was_removed(pool, job_dir):
    script = "echo out $PMI_RANK; echo err $PMI_RANK >&2; [ $PMI_RANK = 3 ] && exec yes >/dev/null"
    job = submit(pool, job_dir, f"{script}; sleep 600", nodes=2, batch_name="my run")
    following = start(job, "logs", "-f")
    assert sorted(following.stdout.readline() for _ in range(4)) == [f"out {n}\n" for n in range(4)]

    def busy():
        idle, working = (node["cpus_busy"] or 0 for node in ask_json(job, "status")["nodes"])
        return working > idle + 0.02

    job.wait_until(busy, what="node 1 to show its CPU use")
    assert "running 4 ranks on 2 nodes" in ask(job, "status").stdout
    assert re.search(rf"{job.id} +running .* my run", pool.cli("status").stdout)
    assert json.loads(pool.cli("status", "--json", user="colleague").stdout) == []
    assert "was not removed" in refusal(job, "rm", user="colleague", cwd=None)

    ask(job, "rm")
    waited = ask(job, "wait", check=False)
    assert (waited.returncode, waited.stderr) == (143, f"condor-mpi: job {job.id} was removed.\n")
    assert following.communicate(timeout=60)[0] == ""
    of_node = ask(job, "logs", "--node", "1", cwd=None)
    assert sorted(of_node.stdout.splitlines()) == ["out 2", "out 3"]
    assert sorted(of_node.stderr.splitlines()) == ["err 2", "err 3"]
    assert ask(job, "logs", "--rank", "1").stdout == "out 1\n"
    assert "no rank 4" in refusal(job, "logs", "--rank", "4")
    assert "has ended already" in refusal(job, "rm")
    why = ask_json(job, "why")
    assert (why["reason"], why["restarts"]) == ("removed", [])

    no_schedd = {"CONDOR_CONFIG": "/dev/null"}
    assert ask(job, "logs", "--rank", "0", env=no_schedd).stdout == "out 0\n"
    assert "schedd cannot be reached" in refusal(job, "logs", env=no_schedd, cwd=None)
    assert "removed" in pool.cli("status", record(job)).stdout
    unknown = pool.cli("status", "99999", check=False)
    assert unknown.stderr.startswith("condor-mpi: there is no job 99999.0")
    assert (unknown.returncode, unknown.stderr.count("\n")) == (125, 1)


def test_wait_shows_progress_on_a_terminal_and_ctrl_c_only_detaches(pool, job_dir):
    job = submit(pool, job_dir, f"echo up; {UNTIL_STOP}; exit 7", nodes=1)
    ours, theirs = pty.openpty()
    waiting, screen = start(job, "wait", stdout=theirs, stderr=theirs), bytearray()

    def read():
        while b"condor-mpi rm" not in screen:
            screen.extend(os.read(ours, 4096))

    threading.Thread(target=read, daemon=True).start()
    job.wait_until(lambda: b"running 2 ranks on 1 node" in screen)
    signal_command(pool, "wait", signal.SIGINT)
    assert waiting.wait(60) == 130
    wait_until(lambda: b"condor-mpi rm" in screen)
    assert f"\r\x1b[Kcondor-mpi: detached; job {job.id} goes on".encode() in screen
    assert f"condor-mpi logs -f {job.id}".encode() in screen

    (job.sandbox(0) / "STOP").touch()
    piped = ask(job, "wait", check=False)
    assert (piped.returncode, piped.stdout) == (7, "")
    assert "exited with code 7" in piped.stderr and "\x1b" not in piped.stderr


def test_record_of_an_older_job_with_the_same_number_is_not_taken_for_this_one(pool, job_dir):
    old = submit(pool, job_dir, "echo old; exit 9", nodes=1)
    old.wait()
    new = submit(pool, job_dir, "echo new", nodes=1, hold="true")
    record(old).rename(record(new))
    status = ask_json(new, "status")
    assert (status["attempt"], status["command"]) == (0, ["sh", "-c", "echo new"])
    assert "is held" in refusal(new, "wait")
    assert ask(new, "logs").stdout == ""
    new.release()
    assert ask(new, "logs", "-f").stdout == "new\nnew\n"


def test_rm_works_where_the_schedd_takes_only_fs_authentication(make_pool):
    pool = make_pool(hosts=1, config="SCHEDD.SEC_WRITE_AUTHENTICATION_METHODS = FS")
    groups = [{"machine_count": 1}, {"machine_count": 1}]
    job = submit(pool, pool.workdir(), "echo up; exec sleep 600", groups=groups)
    await_lines(job, 4)
    assert "running 4 ranks on 2 nodes" in pool.cli("status", f"{job.cluster}.1").stdout
    pool.cli("rm", f"{job.cluster}.1")
    job.wait_for_event(events.ABORTED)
    wait_until(lambda: not pool.as_user("condor_q", "-af", "ProcId").stdout)


def test_every_command_in_the_guide_works(pool, job_dir):
    guide = (CLONE / "docs/following.md").read_text()
    job = submit(pool, job_dir, "trap : USR1; echo up | tee log.lammps; while :; do sleep 1; done")
    await_lines(job, 6)
    said = ""
    for block in re.findall(r"(?s)```sh\n(.*?)```", guide):
        said += pool.as_user(
            "sh", "-ec", block.replace("412", str(job.cluster)), cwd=job_dir
        ).stdout
    assert "it ended with 143" in said
    assert re.search(r"(?m)^up$", said)


def test_a_suspend_and_a_resume_that_reach_a_node_late_leave_its_ranks_running(pool, job_dir):
    job = submit(pool, job_dir, "echo up; exec sleep 999", nodes=2)
    await_lines(job, 4)
    with pool.cable_pulled(job.host_of(1)):
        assert all("no answer" in refusal(job, verb) for verb in ("suspend", "resume"))
    job.wait_until(lambda: not ask(job, "signal", "WINCH", check=False).returncode, what="node 1")
    states = [p.state for p in job.processes() if p.name == "sleep"]
    assert (len(states), "T" in states) == (4, False)
