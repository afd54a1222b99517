"""A job that fails for want of a file in the job's directory is told how to send it."""

from support.jobs.common import FAST

NOT_SENT = "in the job's directory, but"


def submit(pool, job_dir, script, *words):
    (job_dir / "run.sh").write_text(script)
    words = "submit", "-N", 2, "-n", 2, "--mpi-prefix", FAST.prefix, "--wait", *words
    return pool.cli(*words, "sh", "run.sh", cwd=job_dir, check=False)


def test_file_that_was_not_sent_is_named_with_the_option_that_mends_the_job(pool, job_dir):
    (job_dir / "data").mkdir()
    for name in ("data/my mesh.txt", "solver.c", "sent.txt", "input", "made.txt"):
        (job_dir / name).write_text("x\n")
    script = """
        echo "solver.c:12: bad input in sent.txt, made.txt, nowhere.txt or .condor-mpi/" >&2
        rm sent.txt
        [ $CONDOR_MPI_NODE = 0 ] || { echo x >made.txt; cat "data/my mesh.txt"; }
    """
    failed = submit(pool, job_dir, script, "-i", "sent.txt")
    [job_id] = [path.name for path in (job_dir / ".condor-mpi").glob("*.0")]
    why = pool.cli("why", job_id, cwd=job_dir, check=False)
    assert failed.returncode == 1
    for text in (failed.stderr, why.stdout):
        text = " ".join(text.split())
        assert f" 'data/my mesh.txt' is {NOT_SENT} was not sent" in text
        assert "add `-i 'data/my mesh.txt'` to" in text

    mended = submit(pool, job_dir, script, "-i", "sent.txt", "-i", "data/my mesh.txt")
    assert (mended.returncode, mended.stdout) == (0, "x\n")


def test_plain_submit_file_hears_of_a_module_and_a_folder_but_not_of_its_own_files(pool, job_dir):
    (job_dir / "helper.py").touch()
    (job_dir / "plots").mkdir()
    unseen = "echo >$PWD/$(echo plots)/a.png"  # a folder that the command names would be made
    script = f"cat ./log out.0 err.1 >&2; {unseen}; python3 -c 'import helper'"
    said = pool.submit(job_dir, ["sh", "-c", script], nodes=2, mpi=FAST).wait().stderr
    assert f" helper.py, plots are {NOT_SENT} were not sent" in said
    assert "add them to `transfer_input_files`" in said


def test_program_that_was_not_sent_is_named(pool, job_dir):
    (job_dir / "solver").touch(0o755)
    result = pool.submit(job_dir, ["./solver"], nodes=2, mpi=FAST).wait()
    assert result.exit_code == 127
    assert f" solver is {NOT_SENT}" in result.stderr


def test_a_write_above_the_jobs_directory_is_explained(pool, job_dir):
    failed = submit(pool, job_dir, "echo result >../out.dat")
    assert failed.returncode == 2
    assert "../out.dat may lie outside the job's directory" in failed.stderr
