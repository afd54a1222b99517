"""The harness itself, proved with plain shell scripts as jobs."""

import signal
import subprocess
import sys
from pathlib import Path

from support import MELT_EXAMPLE, wait_until
from support.jobs import events
from support.software.cache import CLONE
from support.software.conda import PYTHONS
from support.software.image import debian_python

HELLO = """
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("%d\\n", size);
    return MPI_Finalize();
}
"""
WAIT_FOR_ALL = {"+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'}


def submit_script(pool, job_dir, script, *arguments, **options):
    (job_dir / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
    (job_dir / "job.sh").chmod(0o755)
    return pool.submit(job_dir, arguments, executable="job.sh", **WAIT_FOR_ALL, **options)


def test_job_gets_its_arguments_on_three_hosts_with_three_pythons(pool, job_dir):
    words = ["", "a b", "it's", '"', "*", "$x", "$(Node)", ":", "\\", "é"]
    script = 'printf "%s\\n" "$@"; python3 -V >&2; exit 7'
    job = submit_script(pool, job_dir, script, *words)
    result = job.wait()
    assert (result.exit_code, result.starts) == (7, 1)
    assert result.stdout.splitlines() == words
    pythons = {job.host_of(node): job.error(node).decode() for node in range(3)}
    assert pythons["ep1"].startswith(f"Python {PYTHONS['oldest']}.")
    assert pythons["ep2"].startswith(f"Python {PYTHONS['newest']}.")
    assert pythons["ep3"].startswith(debian_python().replace("python", "Python "))


def test_pool_lists_each_slot_once(pool):
    slots = [f"slot{number}@{host}" for number in (1, 2) for host in pool.execute_hosts]
    assert sorted(pool.as_user("condor_status", "-af", "Name").stdout.split()) == slots


def test_only_the_access_point_has_the_product_and_the_home(pool, job_dir):
    assert pool.cli("--version", cwd=job_dir).stdout.startswith("condor-mpi ")
    pool.as_user("python3", "-c", "import condor_mpi, htcondor2, psutil, tenacity")
    assert pool.as_user("touch", job_dir / "x", user="colleague", check=False).returncode == 1
    assert not pool.path("ep3", job_dir).exists()
    assert pool.on("ep3", "python3", "-c", "import condor_mpi", check=False).returncode == 1
    assert pool.on("ep3", "sh", "-c", "command -v ssh", check=False).stdout == ""
    assert pool.path("ep3", MELT_EXAMPLE).is_file()


def test_each_mpi_runs_a_program_built_with_it(pool, any_mpi, tmp_path):
    (tmp_path / "size.c").write_text(HELLO)
    program = any_mpi.build(tmp_path / "size.c")
    env = {"HOME": "/tmp", "PATH": f"{any_mpi.prefix}/bin:/usr/bin"}
    env |= {"OMPI_MCA_plm_rsh_agent": "false", "PRTE_MCA_plm_ssh_agent": "false"}
    assert pool.on("ep3", "mpirun", "-n", 2, program, user="nobody", env=env).stdout == "2\n2\n"


def test_processes_are_found_and_can_be_killed(pool, job_dir):
    job = submit_script(pool, job_dir, "(setsid sleep 601 &); touch ready; exec sleep 600", nodes=2)

    def commands():
        return sorted(process.argv for process in job.processes(1))

    job.wait_until(lambda: commands() == [["sleep", "600"], ["sleep", "601"]])
    assert (job.scratch(1) / "ready").exists()
    pool.evict(job, 1)
    # If an evicted node is the last to leave, HTCondor restarts the job.
    host, starter = job.host_of(1), job.starter_pid(1)
    job.wait_until(lambda: not pool.path(host, f"/proc/{starter}").exists())
    pool.kill(job.host_of(0), job.wrapper_pid(0), signal.SIGUSR1)
    assert job.wait().signal == signal.SIGUSR1
    wait_until(lambda: not pool.surviving_processes())


def test_reset_connections_and_a_hold_each_restart_the_job(pool, job_dir):
    shared = pool.shared_dir()
    script = "echo >>$1/runs; until [ -e $1/go ]; do sleep 0.1; done"
    (shared / "runs").touch()
    (shared / "runs").chmod(0o666)
    job = submit_script(pool, job_dir, script, shared, nodes=2)

    def wait_for_start(number):
        job.wait_until(lambda: (shared / "runs").stat().st_size == 2 * number)
        job.wait_until(lambda: len(job.events(events.NODE_STARTED)) == 2 * number)

    wait_for_start(1)
    pool.reset_connections()
    wait_for_start(2)
    job.hold()
    job.wait_for_event(events.HELD)
    job.release()
    wait_for_start(3)
    (shared / "go").touch()
    assert job.wait().starts == 3


def test_network_faults_end_with_their_block(pool):
    def reaches_ap():
        dial = "import socket; socket.create_connection(('ap', 9618), 1)"
        return pool.on("ep3", "python3", "-c", dial, check=False).returncode == 0

    for fault in pool.cable_pulled("ep3"), pool.firewall("ap", "ip saddr ep3 drop"):
        with fault:
            assert not reaches_ap()
        wait_until(reaches_ap)


def test_small_disk_fills_and_frees(pool):
    disk = pool.small_disk(megabytes=2)
    with disk.full():
        refused = pool.as_user("cp", "/bin/sh", ".", cwd=disk.job_dir, check=False)
        assert "No space left" in refused.stderr
    assert submit_script(pool, disk.job_dir, "echo hello", nodes=1).wait().stdout == "hello\n"


def test_reset_clears_a_stubborn_job(pool, job_dir):
    job = submit_script(pool, job_dir, "trap '' TERM; touch ready; sleep 600")
    job.wait_until((job.scratch(0) / "ready").exists)
    pool.reset()
    assert not pool.damaged
    assert pool.surviving_processes() == []


def test_partitionable_slots_with_their_own_accounts_and_a_schedd_crash(make_pool):
    pool = make_pool(hosts=2, cpus=4, partitionable=True, slot_users=True)
    local = pool.local_dir()
    job = submit_script(pool, pool.workdir(), "id -un >$1/user", local, nodes=2)
    assert job.wait().exit_code == 0
    for host in pool.execute_hosts:
        assert pool.path(host, local / "user").read_text().startswith("slot")
    pool.crash_schedd()
    wait_until(lambda: pool.on("ap", "condor_q", check=False).returncode == 0)
    assert pool.damaged


def test_shared_filesystem_runs_the_job_in_its_home(make_pool):
    pool = make_pool(hosts=1, shared_filesystem=True)
    job_dir = pool.workdir()
    job = submit_script(pool, job_dir, "pwd; id -un", nodes=2, should_transfer_files="IF_NEEDED")
    assert job.wait().stdout == f"{job_dir}\nsubmitter\n"


def test_pool_goes_when_its_owner_is_killed(needs_root):
    script = (
        "from support import Pool\n"
        "with Pool(hosts=1) as pool:\n"
        "    print(pool.folder, pool.path('ap', 'etc'), pool.path('ep1', 'etc'), flush=True)\n"
        "    input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=CLONE / "tests", **pipes) as owner:
        traces = [Path(word) for word in owner.stdout.readline().split()]
        assert [path.exists() for path in traces] == [True] * 3
        owner.kill()
    wait_until(lambda: not any(path.exists() for path in traces))
