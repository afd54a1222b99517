"""Standard input, patterns, and the folders that arguments point into."""

from support.jobs.common import FAST

SUBMIT = f"condor-mpi submit --mpi-prefix {FAST.prefix} -N 2 -a hold=true"


def outputs(pool, job_dir, text):
    """The jobs run in turn, as two parallel jobs that start at once can crash the schedd."""
    done, printed = pool.as_user("bash", "-ec", text, cwd=job_dir), []
    for job in done.stdout.split():
        pool.as_user("condor_release", job)
        printed.append(pool.job(job, job_dir).wait().stdout)
    return printed, done.stderr


def test_standard_input_reaches_rank_0_as_it_was_when_the_job_was_queued(pool, job_dir):
    text = f"""mkdir sub; echo first > sub/in; echo kept > other
{SUBMIT} -i sub cat < sub/in; echo second > sub/in
{SUBMIT} --stdin sub/in cat
(sleep 0.5; echo piped) | timeout 100 {SUBMIT} cat
{SUBMIT} cat <<< here"""
    assert outputs(pool, job_dir, text)[0] == ["first\n", "second\n", "piped\n", "here\n"]
    assert not [path.name for path in job_dir.iterdir() if "stdin" in path.name]


def test_submit_in_a_loop_leaves_the_loops_input_alone(pool, job_dir):
    loop = f"""while read word; do {SUBMIT} -n 1 sh -c "echo $word; cat"; done"""
    text = f"printf 'a\\nb\\n' > list; {loop} < list; printf 'c\\nd\\n' | {loop}"
    printed, said = outputs(pool, job_dir, text)
    assert printed == ["a\n", "b\n", "c\n", "d\n"]
    assert "standard input is not sent" in said


def test_a_submit_files_arguments_find_the_folders_that_they_point_into(pool, job_dir):
    pool.as_user("mkdir", "-p", "results/deep", "logs", "data", cwd=job_dir)
    text = 'echo r > "$1.$CONDOR_MPI_NODE"; touch "${2#*=}/l"; ls -d data new 2>/dev/null; true'
    command = ["sh", "-c", text, "sh", "results/deep/out", "--outdir=logs", "data", "new/x"]
    result = pool.submit(job_dir, command, nodes=2, cpus=1, mpi=FAST).wait()
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "")
    made = sorted(str(path.relative_to(job_dir)) for path in job_dir.glob("[rl]*s/**/*"))
    assert made == ["logs/l", "results/deep", "results/deep/out.0", "results/deep/out.1"]


def test_a_script_that_makes_its_own_folder_also_works_the_second_time(pool, job_dir):
    pool.as_user("mkdir", "results", cwd=job_dir)
    command = ["sh", "-ec", "mkdir results; echo again > results/r"]
    assert pool.submit(job_dir, command, nodes=1, cpus=1, mpi=FAST).wait().exit_code == 0
    assert (job_dir / "results/r").read_text() == "again\n"
