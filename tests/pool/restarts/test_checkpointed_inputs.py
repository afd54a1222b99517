"""A checkpoint names an input, which is another by the time that the checkpoint is used."""

import pytest
from support.jobs.common import FAST
from support.jobs.diaries import recorded
from support.sandboxes import write

# Each job does the next step, and all but the third then wait for their time limit.
STEPS = """#!/bin/sh
N=$CONDOR_MPI_NODE step=$(($(cat step.$CONDOR_MPI_NODE 2>/dev/null || echo 0) + 1))
put() {{ printf $2 | dd of=state bs=1 seek=$1 conv=notrunc status=none; }}
{script}
echo $step >step.$N
[ $step = 3 ] || exec sleep 600
"""
DOTS = b"........\n"
CHAINS = {
    "one node in place": ("[ $N = 1 ] || put $step $step", b".123....\n"),
    "both in place": ("put $((4 * N + step)) $step", b".123.123\n"),
    "one rewrites": ("[ $N = 1 ] || echo $(cat state)$step >state", b"........123\n"),
    "one renames": (
        "[ $N = 1 ] || { echo $(cat state)$step >new; mv new state; }",
        b"........123\n",
    ),
    "the last job only reads": ("[ $N$step != 02 ] || echo converged >state", b"converged\n"),
    "both append": ("echo $N$step >>state", DOTS + b"01\n11\n02\n12\n03\n13\n"),
}


def start(pool, job_dir, script, **files):
    write(job_dir, steps=STEPS.format(script=script).encode(), **files)
    (job_dir / "steps").chmod(0o755)


def run(pool, job_dir, *words, after=None):
    """Returns the job's id, and what `wait` has made of it."""
    options = "--mpi-prefix", FAST.prefix, "-N", 2, "--time-limit", 3, "--checkpoint", "st*[e01]"
    resume = ("--resume-from", after) if after else ()
    job = pool.cli("submit", *options, *resume, "./steps", *words, cwd=job_dir).stdout.strip()
    return job, pool.cli("wait", job, check=False).returncode


def chain(pool, job_dir, *words, between=lambda: None):
    job, codes = None, []
    for _ in range(3):
        job, code = run(pool, job_dir, *words, after=job)
        codes.append(code)
        if len(codes) == 1:
            between()
    return codes


@pytest.mark.parametrize("way", CHAINS)
def test_a_chain_goes_on_from_the_input_that_the_job_before_it_has_changed(pool, job_dir, way):
    script, result = CHAINS[way]
    start(pool, job_dir, script, state=DOTS)
    assert chain(pool, job_dir, "state") == [124, 124, 0]
    assert {path.name: path.read_bytes() for path in job_dir.glob("state*")} == {"state": result}


def test_logs_of_one_name_stay_apart_although_one_has_become_an_input(pool, job_dir):
    start(pool, job_dir, "[ $N = 0 -a $step != 1 ] || echo $N$step >>state")
    assert chain(pool, job_dir, "state") == [124, 124, 0]
    logs = {path.name: path.read_text() for path in job_dir.glob("state*")}
    assert logs == {"state": "01\n", "state.node-1": "11\n12\n13\n"}


def test_an_edit_holds_if_the_program_had_only_read_the_input(pool, job_dir):
    start(pool, job_dir, "[ $N = 1 ] || cp state result", state=b"first")
    edit = {"state": b"edited"}
    assert chain(pool, job_dir, "state", between=lambda: write(job_dir, **edit)) == [124, 124, 0]
    assert [(job_dir / name).read_text() for name in ("state", "result")] == ["edited"] * 2


def test_an_edit_is_kept_if_the_checkpoint_has_the_programs_own_version(pool, job_dir):
    def edit():
        (job_dir / "state").write_bytes(b"edited")  # in place, as many editors save

    start(pool, job_dir, CHAINS["one node in place"][0], state=DOTS)
    assert chain(pool, job_dir, "state", between=edit) == [124, 124, 0]
    assert (job_dir / "state").read_bytes() == b".123....\n"
    assert b"edited" in [path.read_bytes() for path in job_dir.glob(".condor-mpi/*/replaced/state")]


def test_a_result_is_not_the_checkpoints_own_file_although_an_earlier_attempts_was(pool, job_dir):
    script = "trap 'exit 0' TERM; [ -e state ] || echo 1 >state; echo up; sleep 600 & wait"
    write(job_dir, steps=f"#!/bin/sh\n{script}\n".encode())
    (job_dir / "steps").chmod(0o755)
    words = "-N", 2, "-n", 1, "--checkpoint", "state", "--name", "job", "./steps"
    job = pool.job(pool.cli("submit", *words, cwd=job_dir).stdout.strip(), job_dir)

    def await_run(attempt):
        job.wait_until(lambda: pool.cli("logs", job.id, check=False).stdout.count("up") == attempt)

    await_run(1)
    pool.as_user("condor_vacate_job", job.id)
    await_run(2)
    [saved] = job_dir.glob(".condor-mpi/*/checkpoints/*/node-0/state")
    assert (job_dir / "state").samefile(saved)
    pool.cli("stop", job.id)
    assert job.wait().exit_code == 143
    pool.as_user("sh", "-c", "echo 7 >state", cwd=job_dir)
    assert saved.read_text() == "1\n"


def test_a_saved_input_that_is_no_longer_sent_comes_back_and_is_no_output(pool, job_dir):
    start(pool, job_dir, "cp state result.$N", state=b"first")
    first, _ = run(pool, job_dir, "state")
    (job_dir / "state").unlink()
    assert run(pool, job_dir, after=first)[1] == 124
    assert [path.read_text() for path in job_dir.glob("result.*")] == ["first"] * 2
    assert list(job_dir.glob("state*")) == []


def test_a_new_file_with_holes_is_merged_again_once_it_is_an_input(pool, job_dir):
    start(pool, job_dir, CHAINS["both in place"][0])
    assert chain(pool, job_dir, "state") == [124, 124, 0]
    assert (job_dir / "state").read_bytes() == b"\x00123\x00123"


def test_a_new_version_of_an_input_that_the_program_had_used_up_is_there(pool, job_dir):
    script = "[ $N = 1 -o ! -e state ] || { cat state >>stage; rm state; }"
    start(pool, job_dir, script, state=b"first\n")
    again = {"state": b"second\n"}
    assert chain(pool, job_dir, "state", between=lambda: write(job_dir, **again)) == [124, 124, 0]
    assert (job_dir / "stage").read_text() == "first\nsecond\n"


def submit_steps(pool, job_dir, *options, user="submitter"):
    words = "--mpi-prefix", FAST.prefix, "-N", 2, "--checkpoint", "st*[e01]", "./steps", "state"
    return pool.cli("submit", *options, *words, cwd=job_dir, user=user)


def crash_after_a_checkpoint(pool, job_dir, before, after, user="submitter", **files):
    """Returns the job's id. Its `after` comes after the last checkpoint."""
    gate = pool.shared_dir() / "go"
    script = f"""
        if [ $step = 1 ]; then {before}; echo 1 >step.$N; fi
        until [ -e {gate} ]; do sleep 0.1; done
        exec 3<>step.$N  # nothing is saved while this is open
        {after}
        touch {gate}.$step.$N
        until [ -e {gate}.$step.$((1 - N)) ]; do sleep 0.1; done
        [ $step = 2 ] || kill -KILL $$
        exit
    """
    start(pool, job_dir, script, **(files or {"state": b"given\n"}))
    said = submit_steps(pool, job_dir, "--checkpoint-every", 1, user=user).stdout
    first = pool.job(said.strip(), job_dir)
    saved = f".condor-mpi/{first.id}/checkpoints/*"

    def is_saved():
        steps = all(list(job_dir.glob(f"{saved}/node-{n}/step.{n}")) for n in (0, 1))
        return steps and len(recorded(first, "checkpoint")) == len(list(job_dir.glob(saved)))

    first.wait_until(is_saved)
    gate.touch()
    assert first.wait().exit_code == 137
    return first.id


def resume(pool, job_dir, first, user="submitter"):
    """Returns the file `state`, and what the job has said."""
    said = submit_steps(pool, job_dir, "--wait", "--resume-from", first, user=user).stderr
    assert "hard links" not in said
    return (job_dir / "state").read_text(), said


APPEND = "[ $N = 1 ] || echo after >>state"
CRASHES = {
    "one appends": (":", APPEND, "after\n"),
    "both append": ("echo $N >>state", "echo after $N >>state", "0\nafter 0\n1\nafter 1\n"),
    "the same line": (
        "[ $N = 1 ] || echo done >>state",
        "[ $N = 0 ] || echo done >>state",
        "done\ndone\n",
    ),
    "the same lines, one ahead": (
        "[ $N = 1 ] || echo a >>state",
        "[ $N$step != 12 ] || echo a >>state; [ $N$step = 11 ] || echo b >>state",
        "a\nb\na\nb\n",
    ),
    "one gets no further": (":", "[ $N$step = 11 ] || echo after $N >>state", "after 0\nafter 1\n"),
}


@pytest.mark.parametrize("way", CRASHES)
def test_what_a_job_wrote_after_its_last_checkpoint_is_not_done_twice(pool, job_dir, way):
    before, after, added = CRASHES[way]
    first = crash_after_a_checkpoint(pool, job_dir, before, after)
    assert resume(pool, job_dir, first)[0] == f"given\n{added}"


def test_nor_is_it_in_a_directory_in_which_a_colleague_has_done_the_same(pool, job_dir):
    for user in ("submitter", "colleague"):
        pool.as_user("sh", "-c", "find . -maxdepth 2 -type d -exec chmod 777 {} +", cwd=job_dir)
        for path in job_dir.glob("st*"):
            path.unlink()
        first = crash_after_a_checkpoint(pool, job_dir, ":", APPEND, user)
        assert resume(pool, job_dir, first, user)[0] == "given\nafter\n"


def test_nor_is_it_in_a_copy_of_the_directory(pool, job_dir):
    first = crash_after_a_checkpoint(pool, job_dir, ":", "echo after >>state")
    pool.as_user("cp", "steps", "state", other := pool.workdir(), cwd=job_dir)
    assert resume(pool, other, first)[0] == "given\nafter\nafter\n"
    [later] = other.glob(".condor-mpi/written.*")  # for a restart, which looks only there
    [earlier] = job_dir.glob(".condor-mpi/written.*")
    assert earlier.read_text().split()[-1] == later.read_text().split()[0]


def test_a_write_that_followed_an_edit_is_not_done_twice_but_refused(pool, job_dir):
    first = crash_after_a_checkpoint(pool, job_dir, ":", APPEND)
    for _ in range(2):
        write(job_dir, state=b"edited\n")
        assert resume(pool, job_dir, first)[0] == "edited\nafter\n"
    with pytest.raises(AssertionError, match="put the file back as you had edited it"):
        resume(pool, job_dir, first)
    assert (job_dir / "state").read_text() == "edited\nafter\n"


def test_writes_in_place_are_merged_on_the_checkpoints_copy_of_the_input(pool, job_dir):
    after = "[ $N$step = 11 ] || put $((N + 1)) $N"
    first = crash_after_a_checkpoint(pool, job_dir, ":", after)
    assert resume(pool, job_dir, first)[0] == "g01en\n"


def test_a_file_that_was_first_made_after_the_checkpoint_is_named(pool, job_dir):
    first = crash_after_a_checkpoint(pool, job_dir, ":", APPEND, unused=b"")
    assert (
        "newer than the checkpoint, and are used as they are now: state."
        in resume(pool, job_dir, first)[1]
    )


def test_an_edit_holds_although_an_earlier_job_has_written_the_same_bytes(pool, job_dir):
    start(pool, job_dir, "[ $N = 1 ] || printf edited >state; exit", state=b"old")
    submit_steps(pool, job_dir, "--wait")
    test_an_edit_holds_if_the_program_had_only_read_the_input(pool, job_dir)
