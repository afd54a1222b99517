"""The job's directory ends up as after a bare mpirun, or the job fails and nothing is lost."""

import os
import stat
import textwrap

import pytest
from support.jobs.work import Work, sha256
from support.sandboxes import contents, write


def cli(pool, work, *words, **how):
    return pool.cli(*words, work.job.id, cwd=work.job_dir, **how)


def until_left(work):
    work.job.wait_until(lambda: not work.job.processes(), what="the nodes to leave")


@pytest.mark.parametrize("how", ["vacate", "hold"])
def test_a_restart_begins_from_what_was_submitted(pool, job_dir, how):
    write(job_dir, **{"state.dat": b"4\n", "in/given": b""})
    script = """
        echo $(($(cat state.dat) + 6)) >state.dat; ls in >listing
        echo half >in/half; echo run $(wc -l <$notes/runs.0) >new
    """
    work = Work(pool, job_dir, script, nodes=1, gated=True, inputs=["state.dat", "in"])
    work.wait_until_written()
    getattr(work.job, how)()
    if how == "hold":
        until_left(work)
        assert "in/half, state.dat" in cli(pool, work, "why").stdout
        assert (job_dir / "state.dat").read_text() == "4\n"
        work.job.release()
    work.wait_until_written(2)
    work.finish()
    assert work.job.wait().exit_code == 0
    found = contents(job_dir)
    assert [found[name] for name in ("state.dat", "listing")] == [b"10\n", b"given\n"]
    assert [found[name] for name in ("new", "new.attempt-1")] == [b"run 2\n", b"run 1\n"]
    assert "wait" not in cli(pool, work, "why").stdout


def test_a_removed_rerun_replaces_nothing_until_its_owner_recovers_it(pool, job_dir):
    write(job_dir, **{"result.dat": b"finished"})
    script = "[ $N = 0 ] || echo header >result.dat; produce new.$N 10"
    work = Work(pool, job_dir, script, nodes=2, gated=True)
    work.wait_until_written()
    assert "still has its nodes" in cli(pool, work, "recover", check=False).stderr
    work.job.remove()
    work.job.wait()
    work.assert_whole()
    assert (job_dir / "result.dat").read_text() == "finished"
    for command in ("why", "report"):
        assert "condor-mpi recover" in cli(pool, work, command).stdout
    assert "kept: --undelivered removes them" in cli(pool, work, "clean").stdout
    assert cli(pool, work, "recover").stdout == "result.dat\n"
    assert (job_dir / "result.dat").read_text() == "header\n"
    assert contents(work.record / "replaced") == {"result.dat": b"finished"}
    pool.cli("clean", "--replaced", "--undelivered", cwd=job_dir)
    assert not work.record.exists()


def test_nothing_that_the_job_never_saw_is_destroyed(pool, job_dir):
    inputs = ["sent", "edited", "linked", "same-time"]
    others = ["traj.dat", "private", "locked", "store/target", "log.txt.node-1"]
    write(job_dir, **dict.fromkeys((*inputs, *others), b"old\n"))
    (job_dir / "private").chmod(0o600)
    (job_dir / "locked").chmod(0o444)
    (job_dir / "through").symlink_to("store/target")
    script = """
        echo new | tee -a traj.dat | tee sent private locked through log.txt; touch edited
        mv linked $TMPDIR; ln -s $TMPDIR/linked linked
        touch -r same-time $TMPDIR/time; echo new >same-time; touch -r $TMPDIR/time same-time
    """
    work = Work(pool, job_dir, script, nodes=1, gated=True, inputs=inputs)
    work.wait_until_written()
    (job_dir / "edited").write_text("edit\n")
    work.finish()
    result, found = work.job.wait(), contents(job_dir)
    assert result.exit_code == 0
    new = ["traj.dat", "sent", "private", "locked.node-0", "store/target", "log.txt", "same-time"]
    assert {found[name] for name in new} == {b"new\n"}
    assert {found[name] for name in ("locked", "linked")} == {b"old\n"}
    assert (found["through"], "log.txt.node-1" in found) == ("store/target", False)
    assert stat.S_IMODE((job_dir / "private").stat().st_mode) == 0o600
    kept = dict.fromkeys(set(others) - {"locked"}, b"old\n")
    assert contents(work.record / "replaced") == {**kept, "edited": b"edit\n"}
    assert f"5 older files moved to .condor-mpi/{work.job.id}/replaced/" in result.stderr
    assert "arrives as linked.node-0" in result.stderr


def test_one_file_from_three_nodes_arrives_as_one_and_the_job_works_again(pool, job_dir):
    write(job_dir, appended=b"base\n", patched=b"...")
    script = """
        head -c 100000 <(yes $N) | dd of=shared bs=100000 seek=$N iflag=fullblock conv=notrunc
        printf $N | dd of=patched bs=1 seek=$N conv=notrunc
        echo $N >>appended; echo rank $N >log.txt
    """
    inputs, tails = ["appended", "patched"], b"0\n1\n2\n"
    for run in (1, 2):
        result = Work(pool, job_dir, script, inputs=inputs, error=f"err.{run}.$(Node)").job.wait()
        found = contents(job_dir)
        assert result.exit_code == 0
        assert found["shared"] == b"".join(b"%d\n" % node * 50000 for node in range(3))
        assert (found["patched"], found["appended"]) == (b"012", b"base\n" + tails * run)
        logs = [found[f"log.txt{suffix}"] for suffix in ("", ".node-1", ".node-2")]
        assert logs == [b"rank 0\n", b"rank 1\n", b"rank 2\n"]
        assert "appended was merged from nodes 0, 1, 2" in result.stderr
        inputs = [*inputs, "shared", "log.txt"]


def test_a_clash_or_a_bad_path_costs_only_itself(pool, job_dir):
    write(job_dir, shared=b"....")
    script = """
        printf $N$N$N | dd of=shared bs=1 seek=$N conv=notrunc; produce fine.$N 10
        [ $N = 0 ] || (for _ in $(seq 22); do d=$(printf 'd%.0s' {1..200}); mkdir $d; cd $d; done)
    """
    work = Work(pool, job_dir, script, nodes=2, inputs=["shared"])
    said = work.assert_delivered(125).stderr
    assert "shared was written on nodes 0, 1, and cannot be merged" in said
    assert "these cannot be delivered: ddd" in said and "File name too long" in said
    assert (job_dir / "shared").read_text() == "...."
    assert set(contents(work.record / "staged").values()) == {b"000.", b".111"}


def test_parts_beyond_4_gib_are_merged_on_a_disk_with_no_room_for_their_holes(pool):
    job_dir, apart = pool.small_disk(megabytes=16).job_dir, (2 << 30) + 5
    script = f"printf part$N | dd of=huge bs=1 seek=$((N * {apart}))"
    assert Work(pool, job_dir, script).job.wait(timeout=600).exit_code == 0
    with open(job_dir / "huge", "rb") as file:
        parts = [os.pread(file.fileno(), 6, node * apart) for node in range(3)]
    assert parts == [b"part0\0", b"part1\0", b"part2"]


def test_a_hold_during_delivery_gives_no_file_its_name_and_why_says_so(make_pool):
    pool = make_pool(hosts=1, config="KILLING_TIMEOUT = 10")
    disk = pool.small_disk(megabytes=32)
    script = "for n in 1 2 3 4; do produce out/$n 1000000; done"
    work = Work(pool, disk.job_dir, script, nodes=1, gated=True, log=pool.workdir() / "log")
    work.wait_until_written()
    with disk.full(leave=2500000):
        work.finish()
        work.wait_for_log("No space left on device (out/")
        work.job.hold()
        until_left(work)
    assert work.results() == set()
    said = cli(pool, work, "why").stdout
    assert "out/1, out/2" in said and "out/3, out/4" in said and "condor-mpi recover" in said


def test_a_commit_that_was_cut_short_is_finished_by_the_next_attempt(pool, job_dir):
    write(job_dir, state=b"1\n", **{"closed/other": b""})
    script = "echo $(($(cat state) + 1)) >state; produce closed/r 10"
    work = Work(pool, job_dir, script, nodes=1, gated=True, inputs=["state"])
    work.wait_until_written()
    (job_dir / "closed").chmod(0o555)
    work.finish()
    work.wait_for_log("Permission denied (closed/r)")
    pool.reset_connections()
    work.wait_for_log("attempt 1 had finished")
    (job_dir / "closed").chmod(0o755)
    work.assert_delivered(starts=2)
    assert (job_dir / "state").read_text() == "2\n"


def test_a_resumed_attempt_takes_in_what_the_earlier_one_left_waiting(pool, job_dir):
    write(job_dir, early=b"older", latest=b"older")
    script = """
        [ ! -e state ] || exit 0
        produce early 10; ln -s state latest; echo >state; touch -d @9 state
    """
    work = Work(pool, job_dir, script, "--checkpoint=state", nodes=1, gated=True)
    work.wait_until_written()
    written = work.written()
    work.job.vacate()
    assert work.job.wait().exit_code == 0
    assert sha256(job_dir / "early") == written["early"]
    assert contents(work.record / "replaced") == {"early": b"older", "latest": b"older"}
    assert os.readlink(job_dir / "latest") == "state"


def test_output_arrives_on_another_file_system_and_beside_someone_elses_records(pool, job_dir):
    other = pool.small_disk().job_dir
    write(other, r=b"older")
    pool.as_user("ln", "-s", pool.inside(other), "far", cwd=job_dir)
    work = Work(pool, job_dir, "produce far/r 10 r; produce far/new/r 10 new/r", nodes=1)
    work.job.wait()
    work.assert_whole(under=other)
    assert contents(work.record / "replaced") == {"far/r": b"older"}
    assert sorted(os.listdir(other)) == ["new", "r"]

    script = "mkdir far; echo newer >far/r; produce new/r 10"
    work = Work(pool, job_dir, script, nodes=1, gated=True)
    work.wait_until_written()
    work.record.chmod(0o555)
    work.finish()
    assert f"the older far/r is now far/r.replaced-{work.job.id}" in work.assert_delivered().stderr


def test_an_input_that_was_edited_between_attempts_is_used_with_a_warning(pool, job_dir):
    write(job_dir, given=b"first")
    work = Work(pool, job_dir, "cp given seen", nodes=1, gated=True, inputs=["given"])
    work.wait_until_written()
    write(job_dir, given=b"second")
    work.job.vacate()
    work.wait_until_written(2)
    work.finish()
    assert "the job's inputs have changed since attempt 1" in work.job.wait().stderr
    assert (job_dir / "seen").read_text() == "second"


def test_nodes_that_were_sent_different_versions_run_nothing(make_pool):
    """The hosts' own job wrapper stands in for an edit between two nodes' transfers."""
    pool = make_pool(hosts=2, config="USER_JOB_WRAPPER = /usr/local/bin/site-wrapper")
    for host in ("ep1", "ep2"):
        wrapper = pool.path(host, "/usr/local/bin/site-wrapper")
        wrapper.write_text(f'#!/bin/sh\necho {host} >>given\nexec "$@"\n')
        wrapper.chmod(0o755)
    write(job_dir := pool.workdir(), given=b"", other=b"")
    work = Work(pool, job_dir, "produce r.$N 1", nodes=2, inputs=["given", "other"])
    result = work.job.wait()
    assert (result.exit_code, work.runs, (job_dir / "given").read_text()) == (125, 0, "")
    assert "were sent different versions of given:" in result.stderr


@pytest.mark.parametrize(("node", "listed"), [(0, None), (1, None), (0, "sent, earlier"), (0, ".")])
def test_a_wrapper_that_is_killed_replaces_nothing(pool, job_dir, node, listed):
    """HTCondor's own transfer then runs on a sandbox that nobody has emptied."""
    write(job_dir, sent=b"sent", earlier=b"finished")
    script = f"[ $N != {node} ] || echo half | tee sent >earlier"
    lines = {"transfer_output_files": listed}
    work = Work(pool, job_dir, script, nodes=2, gated=True, inputs=["sent"], **lines)
    work.wait_until_written()
    pool.kill(work.job.host_of(node), work.job.wrapper_pid(node))
    result = work.job.wait()
    assert result.exit_code != 0 and result.starts == 1
    assert [(job_dir / name).read_text() for name in ("sent", "earlier")] == ["sent", "finished"]


def test_the_programs_folder_is_the_one_that_htcondors_variables_name(pool, job_dir):
    (job_dir / "locked").mkdir()
    write(job_dir, **{"locked/in": b"in"})
    script = """
        [ $PWD = $_CONDOR_SCRATCH_DIR ]; [ -s .job.ad ]; [ -s $_CONDOR_JOB_AD ]; [ -s locked/in ]
        produce $_CONDOR_SCRATCH_DIR/r 10 r
        for up in .. ../.. ../../..; do if touch $up/lost 2>/dev/null; then exit 1; fi; done
    """
    Work(pool, job_dir, script, nodes=1, inputs=["locked"]).assert_delivered()


def test_the_python_that_runs_the_wrapper_may_be_an_input(pool, job_dir):
    own = """
        import os, shutil, sys
        shutil.copy(sys.executable, "py/bin/python3")
        skipped = shutil.ignore_patterns("__pycache__", "config-*", "test", "site*")
        library = f"py/lib/python3.{sys.version_info[1]}"
        shutil.copytree(os.path.dirname(os.__file__), library, ignore=skipped)
    """
    pool.as_user("mkdir", "-p", "py/bin", cwd=job_dir)
    pool.as_user("/usr/bin/python3", "-c", textwrap.dedent(own), cwd=job_dir)
    pool.cli("wrapper", "--python", "./py/bin/python3", "-o", "own", cwd=job_dir)
    words = ["--per-node", "touch", "made"]
    job = pool.submit(job_dir, words, nodes=2, executable="own", transfer_input_files="py")
    assert (job.wait().exit_code, (job_dir / "made").exists()) == (0, True)


@pytest.mark.parametrize(("words", "mode"), [([], 0o755), (["-x", "TOKEN=1"], 0o700)])
def test_a_wrapper_for_a_shared_directory_is_private_only_with_a_secret(pool, job_dir, words, mode):
    pool.cli("submit", "--dry-run", "--shared-fs", "-N", 1, *words, "true", cwd=job_dir)
    assert stat.S_IMODE((job_dir / "true.wrapper").stat().st_mode) == mode


def test_new_files_follow_the_umask_of_the_submitter(pool, job_dir):
    write(job_dir, older=b"old")
    submit = "condor-mpi submit --wait -N 1 -a output=o sh -c 'mkdir d; echo | tee d/f >older'"
    pool.as_user("sh", "-c", f"umask 077; {submit}", cwd=job_dir)
    modes = [stat.S_IMODE((job_dir / name).stat().st_mode) for name in ("d", "d/f", "older", "o")]
    assert modes == [0o700, 0o600, 0o644, 0o600]


def test_differences_that_nothing_else_would_show_are_reported(pool, job_dir):
    write(job_dir, gone=b"in")
    work = Work(pool, job_dir, "rm gone; echo done >>log.txt", nodes=2, inputs=["gone"])
    said = work.job.wait().stderr
    assert "deleted or renamed stay in the job's directory: gone." in said
    assert "one copy arrives: log.txt." in said
