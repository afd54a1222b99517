"""A program reaches every node as the user wrote it, under every MPI."""

import hashlib
import json
import os
import random
import re
import shutil

import pytest
from support import MELT_EXAMPLE, MPIS
from support.jobs import events
from support.jobs.common import FAST, POLICIES, POLICY_NAMES, WAIT_FOR_ALL, script

AWKWARD = ["", "a b", "'", '"', "*", "$x", ":", "-n", "--", "\\", "é", "\udcff", " "]
REPORT = """
import hashlib, json, os, sys
rank = os.environ["CONDOR_MPI_RANK"]
with open("/proc/self/environ", "rb") as file:
    variables = dict(os.fsdecode(item).partition("=")[::2] for item in file.read().split(b"\\0"))
stdin = hashlib.sha256(sys.stdin.buffer.read()).hexdigest()
print(json.dumps(dict(rank=rank, argv=sys.argv[1:], cwd=os.getcwd(), env=variables, stdin=stdin,
                      cpus=len(os.sched_getaffinity(0)))), flush=True)
for line in range(20):
    for descriptor in (1, 2):
        for piece in ("line ", rank * 9000, rank * 9000, "\\n"):
            os.write(descriptor, piece.encode())
"""
WITHOUT_PIDFD_GETFD = """#!/usr/bin/python3
import ctypes, errno, os, struct, sys
load_number, if_equal, answer, fail, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
rules = [(load_number, 0, 0, 0), (if_equal, 0, 1, 438), (answer, 0, 0, fail | errno.ENOSYS),
         (answer, 0, 0, allow)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
libc, no_new_privileges, seccomp = ctypes.CDLL(None, use_errno=True), 38, 22
libc.prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0)))
libc.prctl(seccomp, ctypes.c_ulong(2), struct.pack("HP", len(rules), ctypes.addressof(code)))
assert libc.syscall(438, -1, 0, 0) < 0 and ctypes.get_errno() == errno.ENOSYS
os.execvp("sh", ["sh", *sys.argv[1:]])
"""


def test_ranks_form_one_world_across_hosts_in_silence(pool, job_dir, any_mpi):
    hello = any_mpi.build("tests/support/programs/hello.c")
    result = pool.submit(job_dir, [hello], mpi=any_mpi).wait()
    assert (result.exit_code, result.stderr, result.starts) == (0, "", 1)
    found = re.findall(r"rank (\d) of 6 sum 15 on (\w+) in /scratch/\2/", result.stdout)
    assert sorted(rank for rank, _ in found) == list("012345")
    assert {host for _, host in found} == {"ep1", "ep2", "ep3"}
    ends = [event.node for event in result.events if event.code == events.NODE_TERMINATED]
    assert 0 in ends
    assert pool.surviving_processes() == []


def test_arguments_environment_input_and_lines_arrive_whole(pool, job_dir, mpi):
    (job_dir / "report.py").write_text(REPORT)
    data = random.Random(1).randbytes(3_000_000)
    (job_dir / "input").write_bytes(data)
    junk = {"PYTHONHOME": "/nowhere", "PYTHONPATH": "/junk", "LC_ALL": "C", "odd.name": "x"}
    result = pool.submit(
        job_dir,
        ["--no-colon", "/usr/bin/python3", "-I", "-X", "utf8", "report.py", *AWKWARD],
        mpi=mpi,
        input="input",
        transfer_input_files="report.py",
        environment='"{}"'.format(" ".join(f"{name}={value}" for name, value in junk.items())),
    ).wait()
    assert result.exit_code == 0
    lines = result.stdout.splitlines()
    reports = sorted((json.loads(x) for x in lines if x[0] == "{"), key=lambda r: r["rank"])
    assert [report["argv"] for report in reports] == [AWKWARD] * 6
    digests = [hashlib.sha256(stdin).hexdigest() for stdin in [data] + [b""] * 5]
    assert [report["stdin"] for report in reports] == digests
    for report in reports:
        assert report["env"].items() >= {**junk, "OMP_NUM_THREADS": "1"}.items()
        assert report["env"]["_CONDOR_SCRATCH_DIR"] == report["cwd"]
        assert report["env"]["_CONDOR_PROCNO"] == str(int(report["rank"]) // 2)
        assert not [name for name in report["env"] if name.startswith(("SLURM", "LC_CTYPE"))]
        assert report["cpus"] == len(os.sched_getaffinity(0)), "another job may have these cores"
    whole = sorted(f"line {str(rank) * 18000}" for rank in range(6) for _ in range(20))
    assert sorted(line for line in lines if line[0] != "{") == whole
    assert sorted(result.stderr.splitlines()) == whole


def test_several_slots_of_one_host_are_separate_nodes(pool, job_dir, mpi):
    hello = mpi.build("tests/support/programs/hello.c")
    result = pool.submit(job_dir, [hello], nodes=2, mpi=mpi, requirements='Machine == "ep3"').wait()
    assert (result.exit_code, result.stderr) == (0, "")
    assert len(set(re.findall(r"of 4 sum 6 on ep3 in (\S+)", result.stdout))) == 2


def test_slots_carved_from_one_host_share_its_dev_shm(make_pool):
    pool = make_pool(1, cpus=4, partitionable=True, config="MOUNT_PRIVATE_DEV_SHM = false")
    for mpi in (MPIS["openmpi4"], MPIS["openmpi5"], MPIS["intel"]):
        hello = mpi.build("tests/support/programs/hello.c")
        result = pool.submit(pool.workdir(), [hello], nodes=2, cpus=2, mpi=mpi).wait()
        assert (result.exit_code, result.stdout.count("of 4 sum 6")) == (0, 4)
        assert os.listdir(pool.path("ep1", "/dev/shm")) == []


@pytest.mark.parametrize("name", ["mpich", "intel"])
def test_hydra_ranks_start_on_a_kernel_older_than_5_6(pool, job_dir, name):
    pool.cli("wrapper", "--mpi-prefix", MPIS[name].prefix, "-o", "wrapper", cwd=job_dir)
    (job_dir / "old-kernel").write_text(WITHOUT_PIDFD_GETFD)
    arguments = ["wrapper", MPIS[name].build("tests/support/programs/hello.c")]
    job = pool.submit(job_dir, arguments, executable="old-kernel", transfer_input_files="wrapper")
    result = job.wait()
    assert (result.exit_code, result.stderr, result.stdout.count("of 6 sum 15")) == (0, "", 6)


def test_streamed_output_is_home_while_the_job_runs(pool, job_dir):
    gate = pool.shared_dir()
    lines = script(job_dir, f"echo early; until [ -e {gate}/go ]; do sleep 0.05; done; seq 50000")
    job = pool.submit(job_dir, mpi=FAST, stream_output="true", output="out", **lines)
    job.wait_until(lambda: job.output(0) == b"early\n" * 6, what="the first lines")
    (gate / "go").touch()
    result = job.wait()
    assert result.exit_code == 0
    assert sorted(result.stdout.split()) == sorted(["early", *map(str, range(1, 50001))] * 6)


def test_one_node_is_enough(pool, job_dir, mpi):
    result = pool.submit(
        job_dir, [mpi.build("tests/support/programs/hello.c")], nodes=1, mpi=mpi
    ).wait()
    assert (result.exit_code, result.stdout.count("of 2 sum 1")) == (0, 2)


@pytest.mark.parametrize("policy", POLICIES, ids=POLICY_NAMES)
def test_an_openmpiscript_submit_file_needs_only_its_executable_changed(pool, job_dir, policy):
    shutil.copyfile(
        MPIS["debian-openmpi"].build("tests/support/programs/hello.c"), job_dir / "hello"
    )
    job = pool.submit(job_dir, "hello", transfer_input_files="hello", output="out", **policy)
    result = job.wait()
    assert (result.exit_code, result.stdout.count("of 6 sum 15")) == (0, 6)


@pytest.mark.parametrize("form", ["./say", "{job_dir}/say", "tools/say", "no-hash-bang", "echo"])
def test_program_is_found_however_it_is_named(pool, job_dir, form):
    (job_dir / "tools").mkdir()
    for name in ("say", "tools/say"):
        (job_dir / name).write_text('#!/bin/sh\necho "$@"\n')
    (job_dir / "no-hash-bang").write_text('echo "$@"\n')
    inputs = [job_dir / "say", "tools", "no-hash-bang"]
    arguments = [form.format(job_dir=job_dir), "found"]
    result = pool.submit(job_dir, arguments, nodes=2, mpi=FAST, transfer_input_files=inputs).wait()
    assert (result.exit_code, result.stdout) == (0, "found\n" * 4)


def test_a_last_line_without_its_end_is_not_joined_to_another(pool, job_dir):
    result = pool.submit(job_dir, mpi=FAST, **script(job_dir, "printf $CONDOR_MPI_RANK")).wait()
    assert sorted(result.stdout.split("\n")) == list("012345")


def test_lines_stay_apart_when_output_and_error_are_one_file(pool, job_dir):
    lines = script(job_dir, "printf half; exit 3")
    options = ["--ranks", "1"]
    job = pool.submit(
        job_dir, nodes=1, mpi=FAST, options=options, output="all", error="all", **lines
    )
    assert job.wait().stdout.startswith("half\ncondor-mpi: rank 0")


def test_workers_stay_until_node_0_lets_them_go(pool, job_dir):
    gate = pool.shared_dir()
    wait = f"[ $CONDOR_MPI_RANK != 0 ] || until [ -e {gate}/go ]; do sleep 0.05; done"
    lines = script(job_dir, f"touch {gate}/$CONDOR_MPI_RANK; {wait}")
    job = pool.submit(job_dir, mpi=FAST, **lines, **WAIT_FOR_ALL)
    job.wait_until(lambda: len(os.listdir(gate)) == 6)
    job.wait_until(lambda: sum("program.sh" in " ".join(p.argv[:2]) for p in job.processes()) == 1)
    assert job.events(events.NODE_TERMINATED) == []
    (gate / "go").touch()
    assert job.wait().exit_code == 0
    assert len(job.events(events.NODE_TERMINATED)) == 3


def test_a_site_setting_names_the_mpi_and_the_interfaces_to_avoid(make_pool):
    mpi = MPIS["openmpi4"]
    config = f"OPENMPI_INSTALL_PATH = {mpi.prefix}\nOPENMPI_EXCLUDE_NETWORK_INTERFACES = eth0"
    pool = make_pool(2, config=config)
    for number, host in enumerate(pool.execute_hosts, 1):
        pool.on(host, "ip", "link", "add", "fast0", "link", "eth0", "up", "type", "macvlan")
        pool.on(host, "ip", "addr", "add", f"10.78.0.{number}/24", "dev", "fast0")
    hello, job_dir = mpi.build("tests/support/programs/hello.c"), pool.workdir()
    only_htcondor = f"ip saddr {pool.hosts['ep2'].address} drop"
    with pool.firewall("ep1", only_htcondor):
        result = pool.submit(job_dir, [hello], nodes=2, options=["--node-timeout", "10"]).wait()
    assert (result.exit_code, result.stdout.count("of 4 sum 6")) == (0, 4)


def _thermodynamics(output):
    return re.search(r"(?ms)^ *Step +Temp.*?(?=^Loop time)", output)[0]


def test_lammps_on_three_hosts_matches_a_bare_mpirun(pool, job_dir):
    shutil.copyfile(pool.path("ep1", MELT_EXAMPLE), job_dir / "in.melt")
    command = ["lmp", "-in", "in.melt", "-log", "none"]
    patient = "OMPI_MCA_mpi_yield_when_idle=1"  # six ranks may have to share two cores
    job = pool.submit(job_dir, command, transfer_input_files="in.melt", environment=patient)
    result = job.wait()
    mpirun = ["env", patient, "mpirun", "--oversubscribe", "--bind-to", "none", "-n", "6"]
    bare = pool.as_user(*mpirun, *command, cwd=job_dir)
    assert result.exit_code == 0
    assert "with 6 MPI tasks" in result.stdout or "on 6 procs" in result.stdout
    assert _thermodynamics(result.stdout) == _thermodynamics(bare.stdout)


@pytest.mark.parametrize(
    ("ranks", "lines", "shared"),
    [(2, {}, False), (24, {}, True), (2, {"environment": "PMIX_MCA_gds=ds21,hash"}, True)],
    ids=["small", "large", "chosen"],
)
def test_open_mpi_4_has_a_shared_store_only_if_large_or_asked(pool, job_dir, ranks, lines, shared):
    command = ["-n", ranks, "--oversubscribe", "printenv", "PMIX_GDS_MODULE"]
    result = pool.submit(job_dir, command, nodes=2, mpi=MPIS["openmpi4"], **lines).wait()
    assert ["ds21" in line for line in result.stdout.split()] == [shared] * ranks, result.stderr


def test_the_launcher_has_a_small_limit_on_open_files(pool, job_dir):
    """Open MPI 4's closes every number up to it, for each node."""
    show = "[ $CONDOR_MPI_RANK = 1 ] || grep 'open files' /proc/$(pgrep -P $PPID mpirun)/limits"
    result = pool.submit(job_dir, ["sh", "-c", show], nodes=2, mpi=MPIS["openmpi4"]).wait()
    assert 1024 < int(result.stdout.split()[3]) < 1200, result.stderr
