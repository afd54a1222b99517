"""Ranks, threads, cores and GPUs are laid out as asked, whatever the MPI."""

import pytest
from support import Pool
from support.jobs.common import FAST, script

from condor_mpi.node.prepare.rank_environment import THREAD_VARIABLES
from condor_mpi.process.cores import physical_cores

OURS = [f"CONDOR_MPI_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE", "NODE")]
GPUS = {"ep1": ["0", "1"], "ep2": ["GPU-aaaa1111", "GPU-bbbb2222"]}


@pytest.fixture(scope="module")
def gpu_pool(needs_root):
    config = "ENVIRONMENT_FOR_AssignedGPUs = CUDA_VISIBLE_DEVICES"
    hosts = {
        "ep1": f"MACHINE_RESOURCE_GPUs = CUDA0, CUDA1\n{config}",
        "ep2": f"MACHINE_RESOURCE_GPUs = {', '.join(GPUS['ep2'])}\n{config}=/CUDA//",
    }
    with Pool(2, cpus=4, partitionable=True, host_config=hosts) as pool:
        yield pool


def _unequal(pool, command, mpi, *options):
    """Two CPUs on ep1 and four on ep2, with two GPUs each. Either may be node 0."""
    groups = [
        {"machine_count": 1, "request_cpus": cpus, "requirements": f'Machine == "{host}"'}
        for host, cpus in (("ep1", 2), ("ep2", 4))
    ]
    job_dir = pool.workdir()
    job = pool.submit(job_dir, command, mpi=mpi, options=options, groups=groups, request_gpus=2)
    result = job.wait()
    assert result.exit_code == 0, job.describe()
    lines = [line.split() for line in sorted(result.stdout.splitlines())]
    return lines, [job.host_of(0), job.host_of(1)]


def test_unequal_blocks_form_one_hybrid_world_with_labels_and_a_gpu_each(gpu_pool, mpi):
    command = [mpi.build("tests/support/programs/place.c"), *OURS, "CUDA_VISIBLE_DEVICES"]
    options = ["--threads-per-rank", 2, "--gpu-per-rank", "--label"]
    lines, hosts = _unequal(gpu_pool, [*command, *THREAD_VARIABLES], mpi, *options)
    threads = ["2"] * len(THREAD_VARIABLES)
    counts = {"ep1": 1, "ep2": 2}
    places = [
        [str(local), str(counts[host]), str(node), GPUS[host][local]]
        for node, host in enumerate(hosts)
        for local in range(counts[host])
    ]
    assert [[*line[:2], *line[3:]] for line in lines] == [
        [f"{rank}:", f"{rank}/3", str(rank), "3", *place, *threads]
        for rank, place in enumerate(places)
    ]


def test_ranks_see_their_own_slots_gpus_and_are_bound_on_request(gpu_pool):
    command = [FAST.build("tests/support/programs/place.c"), "CUDA_VISIBLE_DEVICES"]
    lines, hosts = _unequal(gpu_pool, command, FAST, "--ranks-per-node", 1, "--bind", "core")
    assert [line[0] for line in lines] == ["0/2", "1/2"]
    assert ["".join(line[2:]) for line in lines] == [",".join(GPUS[host]) for host in hosts]
    assert {line[1] for line in lines} == {f"cpus={len(physical_cores()[0])}"}


def test_a_layout_that_does_not_fit_is_refused_unless_oversubscribed(pool, job_dir):
    command = ["-n", 5, "printenv", "CONDOR_MPI_NODE"]
    refused = pool.submit(job_dir, command, nodes=2, mpi=FAST).wait()
    assert (refused.exit_code, refused.stdout) == (125, "")
    assert "5 ranks of 1 thread each, but the nodes have room for 2 + 2 = 4" in refused.stderr
    allowed = pool.submit(job_dir, ["--oversubscribe", *command], nodes=2, mpi=FAST).wait()
    assert sorted(allowed.stdout.split()) == ["0", "0", "0", "1", "1"]


MEET = """
import os, socket, sys, time
get = os.environ.get
master = get("MASTER_ADDR"), int(get("MASTER_PORT"))
print(*map(get, ["NODE_RANK", "NNODES", "CONDOR_MPI_NODELIST", "OMP_NUM_THREADS"]), flush=True)
if get("NODE_RANK") == "0":
    socket.create_server(master).accept()[0].recv(1)
    time.sleep(600)
while socket.socket().connect_ex(master):
    time.sleep(0.05)
sys.exit(7)
"""


def test_per_node_programs_can_meet_without_mpi_and_the_first_failure_ends_the_rest(pool, job_dir):
    (job_dir / "meet.py").write_text(MEET)
    lines = {
        **script(job_dir, "exec python3 meet.py"),
        "transfer_input_files": "program.sh, meet.py",
    }
    job = pool.submit(job_dir, nodes=2, options=["--per-node", "--mpi-prefix", "/none"], **lines)
    result = job.wait()
    nodes = ",".join(pool.hosts[job.host_of(node)].address for node in (0, 1))
    assert result.exit_code == 7
    assert sorted(result.stdout.splitlines()) == [f"0 2 {nodes} 2", f"1 2 {nodes} 2"]
    assert pool.surviving_processes() == []


def test_a_nodes_ranks_have_one_parent_which_outlives_them(gpu_pool):
    command = ["setpriv", "--pdeathsig", "KILL", "sh", "-c", "sleep 1; kill -0 $PPID && echo $PPID"]
    result = gpu_pool.submit(gpu_pool.workdir(), command, nodes=1, cpus=4, mpi=FAST).wait()
    parents = result.stdout.split()
    assert (result.exit_code, parents) == (0, parents[:1] * 4) and parents
