"""--setup and -x give every rank the environment that its program needs."""

import pytest
from support.jobs.common import FAST


def test_setup_scripts_add_up_on_every_node_and_can_load_the_mpi(pool, job_dir):
    (job_dir / "modules.sh").write_text(f"""
mkdir "$HOME/modules" && echo '#%Module
prepend-path PATH {FAST.prefix}/bin' >"$HOME/modules/mpi"
module use "$HOME/modules" && module load mpi
export WHERE=$(hostname) OMP_NUM_THREADS=2
echo loaded; set -f; cd /""")
    (job_dir / "my env.sh").write_bytes(
        "\ufeffexport CRLF=$WHERE-é\r\n\r\nexport B=setup\r\n".encode()
    )
    (site := pool.shared_dir() / "site.sh").write_text('export SITE=$(dirname "$BASH_SOURCE")\n')
    options = ["--setup", "modules.sh", "--setup", "my env.sh", "-x", "A=a b", "-x", "B=$x"]
    names = ["CRLF", "SITE", "A", "B", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "PMI_SIZE", "a.b"]
    command = ["--setup", site, FAST.build("tests/support/programs/place.c"), *names]
    job = pool.submit(job_dir, command, nodes=2, options=options, environment='"a.b=odd"')
    result = job.wait()
    assert result.exit_code == 0
    assert [line.split(" ", 2)[2] for line in sorted(result.stdout.splitlines())] == [
        f"{job.host_of(rank // 2)}-é {site.parent} a b $x 2 1 4 odd" for rank in range(4)
    ]
    assert result.stderr == "condor-mpi: on nodes 0, 1, --setup printed:\ncondor-mpi:   loaded\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("set -e; nosuch; true", "failed with status 127:\ncondor-mpi:   env.sh: line 2: nosuch"),
        ("exit 0", "end it with return, not exit"),
    ],
    ids=["fails", "exits"],
)
def test_a_setup_that_fails_on_one_node_ends_the_job_with_its_message(pool, job_dir, text, said):
    (job_dir / "env.sh").write_text(f"[ $_CONDOR_PROCNO = 1 ] || return 0\n{text}\n")
    job = pool.submit(job_dir, ["echo", "ran"], nodes=2, mpi=FAST, options=["--setup", "env.sh"])
    result = job.wait()
    assert (result.exit_code, result.stdout, result.starts) == (125, "", 1)
    assert f"on node 1 ({job.host_of(1)}), the setup script env.sh " in result.stderr
    assert said in result.stderr


def test_given_variables_leave_room_for_threads_and_for_our_mpirun(pool, job_dir):
    options = ["--script", "-x", "PATH=/usr/bin", "-x", "OMP_NUM_THREADS=2"]
    text = "mpirun -ppn 1 sh -c 'echo $CONDOR_MPI_NODE $OMP_NUM_THREADS $OMP_THREAD_LIMIT' | sort"
    result = pool.submit(job_dir, ["sh", "-c", text], nodes=2, mpi=FAST, options=options).wait()
    assert result.stdout == "0 2 2\n1 2 2\n"
