"""A script that starts ranks runs once, as it would in a shell or under sbatch."""

import shutil

from support.jobs.common import FAST, script

APP = "tests/support/programs/app.c"
SBATCH = """\
#!/bin/bash
#SBATCH --job-name=wing -N 2
#SBATCH --ntasks-per-node 2   # all that there is
#SBATCH --time=30
#SBATCH --partition=short
cd $SLURM_SUBMIT_DIR
echo "once, for $SLURM_NTASKS"
srun ./app in.dat > all
srun --mpi=pmix -n2 --cpu-bind=cores -l sh -c 'echo $SLURM_PROCID on $SLURM_NODEID'
srun -n 1 -c 2 printenv OMP_NUM_THREADS
srun -N $SLURM_NNODES -c 1 sh -c 'echo $SLURM_NTASKS' | sort -u | sed s/^/of/
"""


def run(pool, job_dir, text, *options, mpi=FAST, **lines):
    lines = {"nodes": 2, "cpus": 2, **script(job_dir, text), **lines}
    return pool.submit(job_dir, mpi=mpi, options=options, **lines).wait()


def test_an_sbatch_script_is_sized_by_its_own_lines_and_runs_once(pool, job_dir):
    shutil.copy(FAST.build(APP), job_dir)
    (job_dir / "in.dat").touch()
    (job_dir / "job.sh").write_text(SBATCH)
    done = pool.cli("submit", "--mpi-prefix", FAST.prefix, "job.sh", cwd=job_dir)
    assert "not applied: --partition=short." in done.stderr
    assert "job.sh, app, in.dat" in done.stderr and "--time-limit is 30 minutes" in done.stderr
    result = pool.job(done.stdout, job_dir).wait()
    assert (result.exit_code, result.stderr) == (0, "")
    assert sorted(result.stdout.splitlines()) == [
        "0: 0 on 0",
        "1: 1 on 1",
        "2",
        "of4",
        "once, for 4",
    ]
    assert sorted((job_dir / "all").read_text().splitlines()) == [
        f"{rank}/4 app 0 [in.dat]" for rank in range(4)
    ]
    assert list(job_dir.glob("wing-*.out"))


def test_in_a_submit_file_a_driver_runs_once_and_a_ranks_script_for_each(pool, job_dir):
    app = FAST.build(APP)
    driver = run(pool, job_dir, f"#SBATCH -t 5\necho once\nMPI='mpirun -n 2'\nnice $MPI {app}")
    assert sorted(driver.stdout.splitlines()) == ["0/2 app 0", "1/2 app 0", "once"]
    assert "not applied: --time=5." in driver.stderr
    each = run(
        pool, job_dir, f"# mpirun ./program.sh\nmpirun --version >/dev/null 2>&1\nexec {app}"
    )
    assert (each.exit_code, len(each.stdout.splitlines()), each.stderr) == (0, 4, "")


def test_a_script_whose_meaning_is_in_doubt_does_not_pass_for_a_success(pool, job_dir):
    by_path = run(pool, job_dir, "echo started; /usr/bin/mpirun true")
    assert (by_path.exit_code, by_path.stdout) == (125, "")
    assert "call plain `mpirun`" in by_path.stderr
    unused = run(pool, job_dir, "if false; then mpirun true; fi; echo one")
    assert (unused.exit_code, "--no-script for 4 ranks" in unused.stderr) == (125, True)
    each = run(pool, job_dir, "if false; then mpirun true; fi; echo one", "--no-script")
    assert (each.exit_code, each.stdout) == (0, "one\n" * 4)


def test_ranks_that_start_mpirun_unseen_end_the_job(pool, job_dir, mpi):
    hidden = "import os; os.system('mpi' 'run -n 1 true')"
    result = pool.submit(job_dir, ["python3", "-c", hidden], nodes=2, cpus=1, mpi=mpi).wait()
    assert result.exit_code == 125
    assert "started mpirun itself" in result.stderr and "add --script" in result.stderr


MEETING = """
notes=$1; touch "$notes/$2"
until [ "$(ls "$notes" | wc -l)" -ge 4 ]; do sleep 0.05; done
echo "$(cat) $(cat made) on $CONDOR_MPI_NODE" > "result.$2"
"""


def test_launches_in_the_background_take_the_free_cpus_and_their_files_follow(pool, job_dir, mpi):
    text = f"""cat > meet <<'END'{MEETING}END
notes={pool.shared_dir()}
for n in 1 2 3 4; do
    mkdir case$n; echo made$n > case$n/made; echo in$n > case$n/in
    meet="mpirun -n 1 sh ../meet $notes $n"
    (cd case$n; if [ $((n % 2)) = 0 ]; then $meet < in; else cat in | $meet; fi) &
done
wait
cat case*/result.*"""
    result = run(pool, job_dir, text, mpi=mpi)
    lines = [line.split(" on ") for line in result.stdout.splitlines()]
    assert [text for text, _ in lines] == [f"in{n} made{n}" for n in (1, 2, 3, 4)]
    assert (result.exit_code, sorted(node for _, node in lines)) == (0, ["0", "0", "1", "1"])
    assert sorted(path.name for path in job_dir.glob("case*/result*")) == [
        f"result.{n}" for n in (1, 2, 3, 4)
    ]


def test_a_script_that_knows_nothing_of_nodes_sees_one_directory(pool, job_dir):
    shutil.copy("/bin/cat", job_dir / "app")
    (job_dir / "in.dat").write_text("old\n")
    (job_dir / "env.sh").write_text("NP=${SLURM_NTASKS:-1}\n")
    (job_dir / "job.sh").write_text("""#!/bin/bash
#SBATCH -N 3 --ntasks-per-node=1
. ./env.sh
sed -i s/old/new/ in.dat; mkdir run; cp $SLURM_SUBMIT_DIR/app run; cd run
read="$(mpirun -np $NP sh -c './app ../in.dat | tee part.$CONDOR_MPI_RANK')"
echo $read / $(cat part.*)
""")
    done = pool.cli("submit", "--mpi-prefix", FAST.prefix, "job.sh", cwd=job_dir)
    result = pool.job(done.stdout, job_dir).wait()
    assert (result.stdout, result.stderr) == ("new new new / new new new\n", "")
    assert sorted(path.name for path in job_dir.glob("run/*")) == [
        "app",
        "part.0",
        "part.1",
        "part.2",
    ]
    assert (job_dir / "in.dat").read_text() == "new\n"


def test_launches_wait_for_cpus_but_not_for_the_other_end_of_their_pipe(pool, job_dir):
    notes = pool.shared_dir()
    alone = f"[ $CONDOR_MPI_RANK != 0 ] || {{ mkdir {notes}/busy; sleep 0.3; rmdir {notes}/busy; }}"
    text = f"""for n in 1 2 3; do mpirun -n 3 sh -ec '{alone}' || echo crowded & done; wait
mpirun -n 4 seq 100000 | mpirun -n 4 sh -c '[ $CONDOR_MPI_RANK != 0 ] || wc -l'"""
    result = run(pool, job_dir, text)
    assert (result.exit_code, result.stdout) == (0, "400000\n")
    assert result.stderr.count("waits until others have freed CPUs") == 1


def test_two_nodes_that_write_one_name_keep_both_and_say_so(pool, job_dir):
    """Both run from before the first write until after the last, or one would get the other's."""
    before, after = pool.shared_dir(), pool.shared_dir()
    text = f"""cat > meet <<'END'{MEETING.replace("-ge 4", "-ge 2")}END
touch made
for n in 1 2; do mpirun -n 1 sh -c "sh meet {before} $n; echo $n >trace; sh meet {after} $n" & done
wait"""
    result = run(pool, job_dir, text, cpus=1)
    assert "ranks on different nodes wrote trace" in result.stderr
    assert sorted(path.read_text() for path in job_dir.glob("trace*")) == ["1\n", "2\n"]


def test_limits_and_the_umask_reach_the_ranks_from_setup_and_from_a_script(pool, job_dir):
    (job_dir / "env.sh").write_text("ulimit -s 20000\nulimit -Sn 777\numask 027\n")
    show = "bash -c 'echo $(ulimit -s) $(ulimit -n) $(umask)'"
    text = f"mpirun {show}\nulimit -s 15000; umask 077\nmpirun {show}"
    job = pool.submit(
        job_dir, nodes=2, cpus=1, mpi=FAST, options=["--setup", "env.sh"], **script(job_dir, text)
    )
    assert job.wait().stdout.splitlines() == ["20000 777 0027"] * 2 + ["15000 777 0077"] * 2
