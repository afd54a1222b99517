"""A site's settings for its MPI, and another batch system's variables, do not break a launch."""

import os
import re

import pytest
from support import MPIS
from support.jobs.common import FAST, script

OPEN_MPIS = ["openmpi4", "debian-openmpi"]
AS_IN_SLURM = (
    "SLURM_JOBID=1 SLURM_JOB_ID=1 SLURM_NODELIST=a SLURM_TASKS_PER_NODE=1 "
    "SLURM_JOB_CPUS_PER_NODE=1 HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher "
    "I_MPI_HYDRA_BOOTSTRAP=slurm I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS=--external-launcher "
    "OMPI_MCA_plm_slurm_args=--external-launcher"
)


def run(pool, job_dir, name, environment, *options):
    """Returns what the ranks got for two of Open MPI's settings."""
    mpi = MPIS[name]
    show = 'echo "$OMPI_MCA_btl_tcp_if_include|$OMPI_MCA_btl_tcp_if_exclude" >&2'
    lines = script(job_dir, f"{show}\nexec {mpi.build('tests/support/programs/place.c')}")
    lines.update(environment=f'"{environment}"', options=["--node-timeout", "20", *options])
    result = pool.submit(job_dir, nodes=2, mpi=mpi, **lines).wait()
    ranks = sorted(line.split()[0] for line in result.stdout.splitlines())
    assert (result.exit_code, ranks) == (0, ["0/4", "1/4", "2/4", "3/4"]), result.stderr
    return {line for line in result.stderr.splitlines() if "|" in line}


def with_files(pool, of_open_mpi, of_prrte=""):
    home = pool.shared_dir()
    (home / "hosts").write_text("elsewhere slots=64\n")
    for folder, text in (".openmpi", of_open_mpi), (".prte", of_prrte):
        (home / folder).mkdir()
        (home / folder / "mca-params.conf").write_text(text.format(home=home))
    (home / "setup").write_text(f"export HOME={home}\n")  # HTCondor 25 sets a HOME of its own
    return "OMPI_MCA_pml=ob1", "--setup", str(home / "setup")


@pytest.mark.parametrize("name", OPEN_MPIS)
def test_a_sites_files_choose_the_ranks_network_but_not_the_launch(pool, job_dir, name):
    for host in pool.execute_hosts:  # as its admin would, who may not include and exclude at once
        own = pool.path(host, "/etc/openmpi/openmpi-mca-params.conf")
        pool.undo.callback(own.write_text, text := own.read_text())
        own.write_text(text.replace("\nbtl_tcp_if_include", "\n#"))
    environment = with_files(
        pool,
        "oob_tcp_if_exclude = lo,docker0\r\n  btl_tcp_if_exclude=lo,docker0\n"
        "rmaps_base_mapping_policy = node\nrmaps_base_ranking_policy = node\n"
        "plm_rsh_args = -q -x\norte_default_hostfile = {home}/hosts\n",
        "prte_if_exclude = lo,docker0\nrmaps_default_mapping_policy = node\n"
        "plm_ssh_args = -q -x\nprte_default_hostfile = {home}/hosts\n",
    )
    assert run(pool, job_dir, name, *environment) <= {"|", "|lo,docker0"}


@pytest.mark.parametrize(
    ("setting", "given"),
    [
        ("btl_tcp_if_exclude = eth0\noob_tcp_if_exclude = eth0", "|lo"),
        ("btl_tcp_if_include = ib9\noob_tcp_if_include = ib9", "eth0|"),
    ],
    ids=["exclude", "include"],
)
def test_the_users_interface_wins_over_the_sites(pool, job_dir, setting, given):
    environment = with_files(pool, setting)
    assert run(pool, job_dir, "openmpi4", *environment, "--interface", "eth0") == {given}


@pytest.mark.parametrize("name", [*OPEN_MPIS, "debian-mpich", "intel"])
def test_slurms_variables_do_not_reach_the_launcher(pool, job_dir, name):
    run(pool, job_dir, name, AS_IN_SLURM)


@pytest.mark.parametrize("name", ["debian-mpich", "openmpi4"])
def test_a_ranks_script_may_hold_a_lock_on_descriptor_9(pool, job_dir, name):
    hello = MPIS[name].build("tests/support/programs/hello.c")
    lines = script(job_dir, f"(flock -s 9; {hello}) 9>/tmp/lock")
    result = pool.submit(job_dir, nodes=2, cpus=1, mpi=MPIS[name], **lines).wait()
    assert (result.exit_code, result.stdout.count(" of 2")) == (0, 2), result.stderr


def test_ranks_of_two_accounts_on_one_host_reach_each_other_and_stay_unbound(make_pool):
    pool = make_pool(1, slot_users=True, config="STARTER_ALLOW_RUNAS_OWNER = false")
    for name, mpi in MPIS.items():
        command = [mpi.build("tests/support/programs/place.c")]
        result = pool.submit(pool.workdir(), command, nodes=2, mpi=mpi).wait()
        expected = [f"{rank}/4 cpus={len(os.sched_getaffinity(0))}" for rank in range(4)]
        assert sorted(result.stdout.splitlines()) == expected, f"{name}: {result.stderr}"


def test_a_gpu_for_each_rank_is_chosen_among_those_that_hip_leaves(pool, job_dir):
    lines = script(job_dir, "echo $CONDOR_MPI_RANK $ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES")
    options = [
        "--gpu-per-rank",
        "-x",
        "ROCR_VISIBLE_DEVICES=4,5,6",
        "-x",
        "HIP_VISIBLE_DEVICES=1,2",
    ]
    result = pool.submit(job_dir, nodes=1, mpi=FAST, options=options, **lines).wait()
    assert sorted(result.stdout.splitlines()) == ["0 4,5,6 1", "1 4,5,6 2"]


def test_open_mpi_5_built_without_slurm_runs_one_node_on_each_host(pool, job_dir):
    """A copy of its library, in which that component is nameless and never chosen, stands in."""
    mpi = MPIS["openmpi5"]
    library = (mpi.prefix / "lib/libprrte.so").resolve()
    code, found = re.subn(rb"(?s)(\0ess\0{29}.{12})slurm", rb"\1other", library.read_bytes())
    assert found == 1
    (copy := pool.shared_dir() / library.name).write_bytes(code.replace(b"SLURM_", b"OTHER_"))
    for host in pool.execute_hosts:
        pool.on(host, "mount", "--bind", copy, library)
        pool.undo.callback(pool.on, host, "umount", library)
    command = [mpi.build("tests/support/programs/hello.c")]
    apart = pool.submit(job_dir, command, nodes=3, cpus=1, mpi=mpi).wait()
    assert (apart.exit_code, apart.stdout.count(" of 3")) == (0, 3), apart.stderr
    shared = pool.submit(pool.workdir(), command, nodes=4, cpus=1, mpi=mpi).wait()
    assert (shared.exit_code, "built without Slurm support" in shared.stderr) == (125, True)
