"""A later attempt goes on from the last whole set of checkpoint files, and from no other."""

import json
import re
import signal
import time

import pytest
from support import MPIS
from support.jobs import events
from support.jobs.common import FAST
from support.jobs.diaries import Run, recorded, said, wait_for_record
from support.sandboxes import write
from support.software.cache import CLONE

CHECKPOINT = ["--checkpoint", "state.*"]
REQUEUE = {"on_exit_remove": "CondorMpiRequeue =!= true"}
EXAMPLE = CLONE / "examples/lammps-checkpoint"


def run_script(pool, job_dir, script, *options, **lines):
    (job_dir / "program.sh").write_text(script)
    options = ["-n", 2, *CHECKPOINT, *options]
    command = ["sh", "program.sh"]
    lines["transfer_input_files"] = "program.sh"
    return pool.submit(job_dir, command, nodes=2, mpi=FAST, options=options, **lines)


def hold_once_ready(job):
    job.wait_until(lambda: all((job.sandbox(node) / "ready").exists() for node in (0, 1)))
    job.hold()
    wait_for_record(job, "ended")


def test_an_input_that_the_program_has_used_up_does_not_come_back(pool, job_dir):
    write(job_dir, **{"todo/a/1": b"1\n", "todo/b/2": b"2\n", "todo/c/3": b"3\n", "other": b""})
    (job_dir / "program.sh").write_text("""
        rm other || exit
        for item in todo/*; do
            cat $item/* >>state.$CONDOR_MPI_NODE; rm -r $item
            [ $CONDOR_MPI_ATTEMPT = 3 ] || { touch ready.$CONDOR_MPI_ATTEMPT; exec sleep 600; }
        done
    """)
    lines = {"transfer_input_files": ["program.sh", "todo", "other"]}
    options = ["-n", 2, *CHECKPOINT, "--checkpoint", "todo"]
    job = pool.submit(job_dir, ["sh", "program.sh"], nodes=2, mpi=FAST, options=options, **lines)
    for attempt in (1, 2):
        job.wait_until(
            lambda n=attempt: (
                job.starts == n
                and all((job.sandbox(node) / f"ready.{n}").exists() for node in (0, 1))
            )
        )
        job.vacate()
    assert job.wait().exit_code == 0
    assert (job_dir / "state.1").read_text() == "1\n2\n3\n"


def test_each_node_gets_its_files_back_on_another_host_and_a_damaged_set_is_passed_over(pool):
    def place(*hosts):
        for process, host in enumerate(hosts):
            pool.on(
                "ap",
                "condor_qedit",
                f"{job.cluster}.{process}",
                "Requirements",
                f'Machine == "{host}"',
            )

    def hold(attempt):
        job.hold()
        wait_for_record(job, "ended", attempt)
        job.wait_until(lambda: not job.processes(), what="the nodes to leave")

    groups = [{"machine_count": 1, "requirements": f'Machine == "ep{n}"'} for n in (1, 2)]
    run = Run(pool, "nnnn", *CHECKPOINT, groups=groups).ready()
    job = run.job
    hold(1)
    place("ep3", "ep1")
    job.release()
    run.ready(2)
    assert job.host_of(1) != "ep2"
    assert sorted(path.name for path in job.sandbox(1).glob("state.*")) == ["state.2", "state.3"]
    job.vacate()
    run.ready(3)
    hold(3)
    sets = run.job_dir / ".condor-mpi" / job.id / "checkpoints"
    assert sorted(path.name for path in sets.iterdir()) == ["2", "3"]
    (sets / "3/node-1/state.3").write_text("9 whole\n")
    job.release()
    result = run.ready(4).finish()
    assert result.exit_code == 0
    assert run.diary("ready") == [[0, 1, 2, 2]] * 4
    assert "checkpoint 3 cannot be used" in result.stderr


@pytest.mark.parametrize(
    ("habits", "why"),
    [
        ("nnnw", "rank 3 was killed by SIGKILL while state.3 is open for writing"),
        ("nnna", "rank 3 was aborted"),
        ("nnii", "rank 2 on node 1 was killed before it had saved"),
    ],
)
def test_a_set_that_a_rank_did_not_finish_does_not_count(pool, habits, why):
    # The first attempt saves well.
    first_time = '[ -e state.$CONDOR_MPI_RANK ] && exec "$@"; exec "$1" "$2" n'
    run = Run(pool, habits, *CHECKPOINT, "--grace", 3, before=["sh", "-c", first_time, "sh"])
    for attempt in (1, 2):
        run.ready(attempt).job.vacate()
    assert run.ready(3).finish().exit_code == 0
    assert run.diary("ready") == [[0, 1, 1]] * 4
    assert re.search(f"{why}.* Checkpoint 1 still stands", said(run.job))


@pytest.mark.parametrize(
    "writer",
    [
        "trap 'exit 0' TERM; sh -c \"$half\"",
        "trap 'exit 0' TERM; (setsid sh -c \"$half\" &); sleep 999",
    ],
    ids=["below a script", "in the background"],
)
def test_a_file_whose_writer_we_ended_does_not_count_although_its_rank_exits_with_0(
    pool, job_dir, writer
):
    job = run_script(pool, job_dir, f"half='exec >state.half; touch ready; sleep 999'; {writer}")
    hold_once_ready(job)
    assert recorded(job, "checkpoint") == []
    assert "state.half" in said(job)


def test_files_at_rest_count_and_come_home_first_although_a_rank_went_down(pool, job_dir):
    """An MPI may abort a rank whose peer has left, before the rank's own signal arrives."""
    script = """touch -d '1 minute ago' state.$CONDOR_MPI_RANK
        touch $(seq -f "other.$CONDOR_MPI_RANK.%g" 30)
        trap 'kill -ABRT $$' TERM
        touch ready
        while :; do sleep 1; done"""
    job = run_script(pool, job_dir, script)
    hold_once_ready(job)
    assert [saved["files"] for saved in recorded(job, "checkpoint")] == [2]
    record = job_dir / ".condor-mpi" / job.id
    in_order_of_upload = json.loads((record / "attempt-1.manifest.json").read_text())["entries"]
    assert [entry["name"] for entry in in_order_of_upload[:2]] == ["state.0", "state.1"]
    for rank in (0, 1):
        assert (record / f"checkpoints/1/node-{rank}/state.{rank}").exists()
        assert (job_dir / f"state.{rank}").exists()


def test_the_checkpoint_exit_code_saves_and_starts_the_program_again(pool, job_dir):
    """A shell would also give 140 for a death by USR2."""
    script = """echo >>state.$CONDOR_MPI_RANK
        [ $(wc -l <state.$CONDOR_MPI_RANK) = 3 ] || exit 140"""
    job = run_script(pool, job_dir, script, "--checkpoint-exit-code", 140)
    result = job.wait()
    assert (result.exit_code, result.starts, result.stderr) == (0, 1, "")
    assert [saved["number"] for saved in recorded(job, "checkpoint")] == [1, 2]
    assert (job_dir / "state.1").read_text() == "\n" * 3


def test_old_checkpoints_are_removed_even_if_they_hold_a_link_to_nothing(pool, job_dir):
    script = """echo >>state.$CONDOR_MPI_RANK; ln -sf /no/where state.link.$CONDOR_MPI_RANK
        [ $(wc -l <state.$CONDOR_MPI_RANK) = 5 ] || exit 85"""
    job = run_script(pool, job_dir, script, "--checkpoint-exit-code", 85)
    assert job.wait().exit_code == 0
    assert recorded(job, "could-not") == []
    assert {path.name for path in job_dir.glob(".condor-mpi/*/checkpoints/*")} <= {"3", "4"}


def test_a_waiting_file_never_replaces_a_later_one_that_came_by_another_name(pool, job_dir):
    before = "mkdir run1; ln -s run1 latest; echo older | tee run1/a >run1/b"
    pool.as_user("sh", "-c", before, cwd=job_dir)
    script = """echo >>state.$CONDOR_MPI_NODE; mkdir -p run1 latest
        if [ $CONDOR_MPI_ATTEMPT = 2 ]; then echo second | tee latest/a >run1/b; exit; fi
        echo first | tee run1/a >latest/b; trap 'exit 85' TERM; touch ready; sleep 600 & wait"""
    job = run_script(pool, job_dir, script, "--checkpoint-exit-code", 85)
    hold_once_ready(job)
    job.release()
    result = job.wait()
    assert result.exit_code == 0 and recorded(job, "checkpoint")
    assert "--checkpoint does not name" in result.stderr
    assert [(job_dir / "run1" / name).read_text() for name in "ab"] == ["second\n"] * 2


def test_an_old_checkpoint_that_cannot_be_removed_whole_keeps_no_file(pool, job_dir):
    gate = pool.shared_dir() / "go"
    script = f"""until [ -e {gate} ]; do sleep 0.05; done; echo >>state.$CONDOR_MPI_RANK
        [ $(wc -l <state.$CONDOR_MPI_RANK) = 3 ] || exit 85"""
    job = run_script(pool, job_dir, script, "--checkpoint-exit-code", 85)
    wait_for_record(job, "attempt")
    old = job_dir / ".condor-mpi" / job.id / "checkpoints/9"
    cut_short = f"mkdir -p {old}/a; touch {old}/z; ln -s /no/where {old}/a/link"
    pool.as_user("sh", "-c", cut_short)
    gate.touch()
    assert (job.wait().exit_code, recorded(job, "could-not")) == (0, [])
    assert not (old / "z").exists()


def test_a_rank_that_is_suspended_during_a_checkpoint_exit_still_saves(pool, job_dir):
    gate = pool.shared_dir() / "go"
    script = f"""[ -e {gate} ] && exit 0
        exec 3>state.$CONDOR_MPI_RANK
        until [ -e {gate} ] || [ -e leave ]; do sleep 0.1; done
        exit 85"""
    job = run_script(pool, job_dir, script, "--checkpoint-exit-code", 85, "--grace", 3)
    job.wait_until(lambda: all((job.sandbox(n) / f"state.{n}").exists() for n in (0, 1)))
    pool.cli("suspend", job.id)
    (job.sandbox(0) / "leave").touch()
    for process in job.processes(0):
        if process.state == "T":
            pool.on(process.host, "kill", "-CONT", process.pid, check=False)
    after_the_grace = time.time() + 5
    job.wait_until(lambda: time.time() > after_the_grace)
    gate.touch()
    pool.cli("resume", job.id)
    result = job.wait()
    assert (result.exit_code, result.stderr) == (0, "")
    assert [saved["files"] for saved in recorded(job, "checkpoint")] == [2]


def test_a_program_is_not_started_again_on_files_that_a_rank_did_not_finish(pool, job_dir):
    once = pool.shared_dir() / "once"
    script = f"""file=state.$CONDOR_MPI_RANK
        [ -e $file ] || {{ echo whole >$file; exit 85; }}
        [ -e {once} ] && exec cat $file
        echo half >$file
        [ $CONDOR_MPI_RANK = 0 ] && exit 85
        trap 'touch {once}; kill -SEGV $$' TERM
        sleep 999"""
    options = ["--checkpoint-exit-code", 85, "--grace", 3]
    job = run_script(pool, job_dir, script, *options, **REQUEUE)
    result = job.wait()
    assert (result.exit_code, result.starts) == (0, 2)
    assert [(job_dir / f"state.{rank}").read_text() for rank in (0, 1)] == ["whole\n"] * 2
    assert len(recorded(job, "checkpoint")) == 1
    assert "rank 1 was killed by SIGSEGV" in said(job)


def test_a_checkpoint_exit_that_saves_nothing_does_not_go_on_for_ever(pool, job_dir):
    options = ["--checkpoint-exit-code", 85, "--max-restarts", 1]
    result = run_script(pool, job_dir, "exit 85", *options).wait()
    assert result.exit_code == 125
    assert "2 times in a row without leaving a new checkpoint" in result.stderr


def test_regular_saves_follow_a_growing_log_and_wait_for_an_open_file(pool, job_dir):
    gate = pool.shared_dir() / "open"
    script = f"""exec 3>>state.log.$CONDOR_MPI_RANK
        until [ -e {gate} ]; do echo line >&3; sleep 0.1; done
        exec 4>state.half
        sleep 999"""
    job = run_script(pool, job_dir, script, "--checkpoint-every", 1)
    wait_for_record(job, "checkpoint", 3)
    gate.touch()
    job.wait_until(lambda: "state.half is open for writing" in said(job))
    assert list(job_dir.rglob("state.half")) == []


@pytest.mark.parametrize(
    ("node", "how"), [(1, "evicted"), (0, "evicted"), (1, "killed"), (0, "killed")]
)
def test_with_a_saved_set_a_job_that_loses_a_node_is_requeued(pool, node, how):
    seed = 'echo 7 whole >>state.$CONDOR_MPI_RANK; exec "$@"'
    options = [*CHECKPOINT, "--checkpoint-every", 1]
    run = Run(pool, "nn", *options, before=["sh", "-c", seed, "sh"], **REQUEUE).ready()
    job = run.job
    wait_for_record(job, "checkpoint")
    if how == "evicted":
        pool.evict(job, node)
    else:
        pool.kill(job.host_of(node), job.wrapper_pid(node))
    result = run.ready(2).finish()
    assert (result.exit_code, result.starts) == (0, 2)
    assert run.diary("ready") == [[7, 8 if how == "evicted" else 7]] * 2


def test_requeueing_ends_when_it_leads_nowhere(pool, job_dir):
    script = """[ -e state.$CONDOR_MPI_RANK ] && [ $CONDOR_MPI_RANK = 0 ] && kill -KILL $PPID
        [ -e state.$CONDOR_MPI_RANK ] && sleep 999
        touch state.$CONDOR_MPI_RANK
        exit 85"""
    options = ["--checkpoint-exit-code", 85, "--max-restarts", 0]
    result = run_script(pool, job_dir, script, *options, **REQUEUE).wait()
    assert (result.exit_code, result.starts) == (125, 3)
    assert "giving up" in result.stderr


@pytest.mark.parametrize("how", ["vacated", "starter killed"])
def test_lammps_reaches_its_last_step_with_every_frame_at_home(pool, job_dir, how):
    """The example, made short: it waits at step 300 until the test has done its harm."""
    gate = pool.shared_dir() / "go"
    wait = f'shell "until [ -e {gate} ]; do touch halfway; sleep 0.1; done"'
    text = (EXAMPLE / "in.melt").read_text()
    last = "run             ${steps} upto"
    (job_dir / "in.melt").write_text(text.replace(last, f"run 300 upto\n{wait}\n{last}"))
    submit = (EXAMPLE / "melt.sub").read_text()
    submit = submit.replace("-in in.melt", "-in in.melt -var steps 500 -var every 200")
    (job_dir / "melt.sub").write_text(submit.replace("1m", "1h" if how == "vacated" else "1s"))
    pool.cli("wrapper", "--mpi-prefix", MPIS["debian-openmpi"].prefix, "-o", "wrapper", cwd=job_dir)
    job = pool.job(
        pool.as_user("condor_submit", "-terse", "melt.sub", cwd=job_dir).stdout.split()[0], job_dir
    )
    restart = job.sandbox(0) / "state.restart"
    job.wait_until((job.sandbox(0) / "halfway").exists, 120)
    if how == "vacated":
        job.wait_until(
            lambda: (restart.parent / "halfway").stat().st_mtime > restart.stat().st_mtime + 1
        )
        job.vacate()
    else:
        job.wait_until(lambda: any(saved["files"] == 2 for saved in recorded(job, "checkpoint")))
        pool.kill(job.host_of(0), job.starter_pid(0), signal.SIGKILL)
    wait_for_record(job, "restored")
    gate.touch()
    result = job.wait()
    assert (result.exit_code, result.starts) == (0, 2)
    assert sorted(path.name for path in job_dir.glob("frames.*")) == [
        "frames.0.dump",
        "frames.200.dump",
    ]
    frames = [
        f
        for path in job_dir.glob("frames.*")
        for f in path.read_text().split("ITEM: TIMESTEP\n")[1:]
    ]
    whole = {int(frame.split()[0]) for frame in frames if frame.count("\n") == 2048 + 8}
    assert whole == set(range(0, 501, 40))


def test_a_set_that_uses_up_the_time_of_a_stop_is_kept_and_named(make_pool):
    pool = make_pool(2, config="KILLING_TIMEOUT = 10")
    job_dir, keep = pool.small_disk(8).job_dir, pool.local_dir()
    script = "head -c 20M /dev/zero >state.$CONDOR_MPI_RANK; sleep 1; touch ready; sleep 999"
    job = run_script(pool, job_dir, script, "--keep-dir", keep)
    job.wait_until(lambda: all((job.sandbox(node) / "ready").exists() for node in (0, 1)))
    job.hold()
    job.wait_until(lambda: not job.processes(), what="the nodes to leave")
    log = " ".join(event.text for event in job.events(events.MESSAGE))
    assert "is lost" not in log
    assert "files did not arrive" in log
    for host in pool.execute_hosts:
        [copy] = pool.path(host, keep).iterdir()
        assert copy.name in log.replace(" condor-mpi: ", "")
        assert [path.stat().st_size for path in copy.rglob("state.?")] == [20 << 20]
