"""With --script, plain mpirun in the user's own script works across the job's nodes."""

import os
import re

from support.jobs import events
from support.jobs.common import FAST, script


def _run(pool, job_dir, text, mpi=FAST, options=(), **lines):
    return pool.submit(
        job_dir, mpi=mpi, options=["--script", *options], **script(job_dir, text), **lines
    )


def test_mpirun_works_any_number_of_times_with_the_users_flags(pool, job_dir, mpi):
    hello, misbehave = (
        mpi.build(f"tests/support/programs/{name}.c") for name in ("hello", "misbehave")
    )
    text = f"""
echo once
mpirun -n 2 {hello} >two
mpiexec -np 1 {hello} : -n 2 sh -c 'echo second $CONDOR_MPI_RANK; exec {hello}' >mixed
mpirun -n 3 {misbehave} abort 1 5 2>complaint
echo failed with $?
exit 3"""
    result = _run(pool, job_dir, text, mpi).wait()
    assert (result.exit_code, result.stdout) == (3, "once\nfailed with 5\n")
    assert (job_dir / "two").read_text().count("of 2 sum 1") == 2
    mixed = (job_dir / "mixed").read_text()
    assert mixed.count("of 3 sum 3") == 3
    assert sorted(line for line in mixed.splitlines() if "second" in line) == [
        "second 1",
        "second 2",
    ]
    assert "mpirun: rank 1 on node 1" in (job_dir / "complaint").read_text()
    assert pool.surviving_processes() == []


def test_a_step_gets_the_scripts_directory_variables_input_and_pipes(pool, job_dir):
    text = """
mkdir case && cd case && export FOUND=$PWD/data OMP_NUM_THREADS=2
echo fed | mpirun -ppn 1 -genv GIVEN 'a b' sh -c 'top=$_CONDOR_SCRATCH_DIR
    echo "$CONDOR_MPI_NODE $GIVEN $OMP_NUM_THREADS ${FOUND#$top} ${PWD#$top} $(cat)"' | sort
mpirun -n 2 yes | head -1
mpirun -n 1 echo left & mpirun -n 1 echo left; wait
mpirun -n 7 true; echo too many $?
mpirun --oversubscribe -n 7 echo | wc -l
timeout 1 mpirun sleep 600; echo cut short $?
mpirun --version | grep -c HYDRA"""
    result = _run(pool, job_dir, text).wait()
    assert result.stdout.splitlines() == [
        "0 a b 2 /case/data /case fed",
        "1 a b 2 /case/data /case ",
        "2 a b 2 /case/data /case ",
        "y",
        "left",
        "left",
        "too many 125",
        "7",
        "cut short 124",
        "1",
    ]
    assert "room for 2 + 2 + 2 = 6" in result.stderr


def test_mpirun_stays_true_in_a_scripts_odd_corners(pool, job_dir):
    text = """
mkdir sub gone; printf '#!/bin/sh\\necho tool' >tool; chmod +x tool; condor-mpi-bcast "$PWD/tool"
(PATH=$PWD:$PATH; cd sub; mpirun -ppn 1 tool)
mpirun --oversubscribe -n 5 echo | wc -l
mpirun -n 2 printenv CONDOR_MPI_NODE | sort | xargs
mpirun --map-by slot:PE=2 printenv OMP_NUM_THREADS | xargs
mpirun -n 1 sh -c 'env | grep MCA >&2; exit 3'; echo own code $?
timeout 30 mpirun -n 1 cat <&-; echo no input $?
mpirun -n 1 -x UNSET printenv UNSET; mpirun -n 1 -wdir /none true; condor-mpi-gather tool typo
cd gone; rmdir ../gone; mpirun true; echo no directory $?"""
    result = _run(pool, job_dir, text, options=["--ranks-per-node", 2], nodes=2).wait()
    said = ["tool", "tool", "5", "0 1", "2 2", "own code 3", "no input 0", "no directory 125"]
    assert result.stdout.splitlines() == said
    assert "its directory /none cannot be made" in result.stderr
    assert re.findall("no node has (.*)", result.stderr) == ["typo."]
    assert "Traceback" not in result.stderr


def test_bash_keeps_our_mpirun_whatever_the_script_does_to_its_path(pool, job_dir):
    text = "PATH=/usr/bin; mpirun -n 3 printenv CONDOR_MPI_NODE | sort"
    result = pool.submit(job_dir, ["--script", "bash", "-c", text], mpi=FAST).wait()
    assert result.stdout == "0\n1\n2\n"


def test_decompose_solve_reconstruct_needs_no_shared_file_system(pool, job_dir):
    text = """set -e
for n in 0 1 2; do mkdir -p "case/processor$n/0" && echo "mesh $n" >"case/processor$n/0/U"; done
head -c 9000000 /dev/urandom >case/big; : >case/empty; ln -s big case/link
sum=$(cksum <case/big)
condor-mpi-bcast case
cd case
mpirun -ppn 1 sh -c 'cd processor$CONDOR_MPI_RANK; mkdir 1; sed s/mesh/solved/ 0/U >1/U
    [ "$(cksum <../link)" = "$0" ] && [ -e ../empty ] && echo $CONDOR_MPI_RANK >../log' "$sum"
condor-mpi-gather 'processor*' log
cat processor*/1/U log log.node-1 log.node-2 >../result
cd .. && rm -r case
condor-mpi-bcast nothing || echo $?"""
    result = _run(pool, job_dir, text).wait()
    assert (result.exit_code, result.stdout) == (0, "125\n")
    assert (job_dir / "result").read_text() == "solved 0\nsolved 1\nsolved 2\n0\n1\n2\n"
    assert not (job_dir / "case").exists(), "copies are node 0's to deliver, and it removed them"
    assert "there is no nothing on node 0" in result.stderr


def test_copies_between_nodes_keep_holes(pool, job_dir):
    text = """set -e
truncate -s 40M sparse; echo end >>sparse; condor-mpi-bcast sparse
mpirun -ppn 1 sh -c '[ $(stat -c %b sparse) -lt 1000 ] && cp sparse back.$CONDOR_MPI_RANK'
condor-mpi-gather 'back.*'; cmp sparse back.2; [ $(stat -c %b back.2) -lt 1000 ]"""
    result = _run(pool, job_dir, text).wait()
    assert (result.exit_code, result.stderr) == (0, "")


def test_a_stop_reaches_ranks_and_script_and_both_may_save(pool, job_dir):
    gate = pool.shared_dir()
    rank = f"trap 'echo TERM >>rank.$CONDOR_MPI_RANK; exit' TERM; touch {gate}/$CONDOR_MPI_RANK"
    (job_dir / "rank.sh").write_text(f"{rank}; while :; do sleep 1; done")
    lines = script(
        job_dir,
        "trap : TERM\nmpirun -ppn 1 sh rank.sh\necho $? >after\nmpirun true || echo $? >>after",
    )
    lines["transfer_input_files"] += ", rank.sh"
    job = pool.submit(job_dir, mpi=FAST, options=["--script"], **lines)
    job.wait_until(lambda: len(os.listdir(gate)) == 3)
    job.hold()
    job.wait_for_event(events.HELD)
    job.wait_until(lambda: not job.processes())
    assert [(job_dir / f"rank.{n}").read_text() for n in range(3)] == ["TERM\n"] * 3
    assert (job_dir / "after").read_text() == "143\n143\n"
