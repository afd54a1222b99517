"""A program and an MPI that do not belong together are named, and mpi4py cannot hang a job."""

import re
import shutil

import pytest
from support import MPIS
from support.hosts.sites import mpi4py
from support.jobs.common import FAST, script
from support.software.image import debian_python

OPEN_MPI = MPIS["debian-openmpi"]
HELLO = "tests/support/programs/hello.c"
REFUSAL = r"built for Open MPI, but the job's MPI is MPICH \d\.\d"
CONTAINER = "bwrap --dev-bind / / --tmpfs /usr/share --"


def _hello(job_dir, mpi):
    shutil.copy(mpi.build(HELLO), job_dir)
    return {"transfer_input_files": "hello", "nodes": 2}


def test_a_program_of_the_other_family_is_refused_however_it_is_started(pool, job_dir, mpi):
    is_open = mpi.name.startswith("openmpi")
    lines = _hello(job_dir, FAST if is_open else OPEN_MPI)
    # Without a HOME, Open MPI 5 would fail before it got to the guard.
    text = f"""export HOME=$PWD
for prefix in '' 'env OMPI_MCA_pml=ob1 nice' '{CONTAINER}' 'sh -c'; do
    mpirun -ppn 1 $prefix ./hello; echo $?
done"""
    lines = {**lines, **script(job_dir, text), "transfer_input_files": "hello, program.sh"}
    result = pool.submit(job_dir, options=["--script"], mpi=mpi, **lines).wait()
    assert result.stdout.split() == ["125"] * 4
    both = "MPICH, MVAPICH or Intel MPI" if is_open else "Open MPI"
    told = [line for line in result.stderr.splitlines() if line.startswith("condor-mpi: mpirun: ")]
    assert [f"was built for {both}, but the job's MPI is " in line for line in told] == [True] * 4
    assert pool.surviving_processes() == []


def test_the_refusal_names_both_and_can_be_turned_off(pool, job_dir):
    refused = pool.submit(job_dir, ["lmp", "-h"], nodes=2, mpi=FAST).wait()
    assert (refused.exit_code, refused.stdout) == (125, "")
    assert re.search(REFUSAL, refused.stderr)
    command = ["--no-mpi-check", "-n", 2, "hello"]
    lines = _hello(job_dir, MPIS["intel"])  # MPICH 5 would refuse by itself
    allowed = pool.submit(job_dir, command, mpi=OPEN_MPI, **lines).wait()
    assert (allowed.exit_code, allowed.stdout.count("rank 0 of 1")) == (0, 2)


def test_ranks_in_containers_of_their_own_exchange_large_messages_in_silence(pool, job_dir, mpi):
    command = ["-n", 3, *CONTAINER.split(), mpi.build("tests/support/programs/place.c")]
    result = pool.submit(job_dir, command, nodes=2, mpi=mpi).wait()
    ranks = sorted(line.split()[0] for line in result.stdout.splitlines())
    assert (result.exit_code, ranks, result.stderr) == (0, ["0/3", "1/3", "2/3"], "")


def test_nodes_with_different_mpi_versions_are_refused_with_the_hosts(pool, job_dir):
    prefixes = f"{OPEN_MPI.prefix} {MPIS['openmpi5'].prefix}"
    (job_dir / "env.sh").write_text(f"set -- {prefixes}; shift $_CONDOR_PROCNO; ln -s $1 mpi")
    job = pool.submit(
        job_dir, ["true"], nodes=2, options=["--setup", "env.sh", "--mpi-prefix", "mpi"]
    )
    result = job.wait()
    assert result.exit_code == 125
    debians = pool.on("ep1", "mpirun.openmpi", "--version").stdout.split()[3]
    where = f"Open MPI {debians} on {job.host_of(0)}; Open MPI 5.0.11 on {job.host_of(1)}"
    assert f"the nodes have different MPIs: {where}" in result.stderr


FAILING = """
from mpi4py import MPI
if MPI.COMM_WORLD.rank == 1:
    raise ValueError("no good")
MPI.COMM_WORLD.barrier()
"""


@pytest.mark.parametrize("launcher", ["debian-mpich", "openmpi4"])
def test_an_uncaught_exception_on_one_mpi4py_rank_ends_the_job(pool, job_dir, launcher):
    (job_dir / "fail.py").write_text(FAILING)
    lines = script(job_dir, f"{debian_python()} fail.py")
    lines["transfer_input_files"] += ", fail.py"
    options = ["-n", 2, "-x", f"PYTHONPATH={mpi4py()}"]
    result = pool.submit(job_dir, nodes=2, mpi=MPIS[launcher], options=options, **lines).wait()
    assert result.exit_code == 1
    assert "ValueError: no good" in result.stderr
    assert "condor-mpi: rank 1 on node 1" in result.stderr


def test_programs_see_the_jobs_own_pythonpath_and_only_python_gets_the_hook(pool, job_dir):
    text = """
cat >see <<'END'
#!/usr/bin/env python3
import os, sys
print(repr(os.environ.get("PYTHONPATH")), sys.excepthook is not sys.__excepthook__)
END
chmod +x see
mpirun -n 1 ./see : -n 1 -env PYTHONPATH '' nice python3 -c "$(cat see)" \\
    : -n 1 -env PYTHONPATH :/junk sh -c "python3 -c '$(cat see)'" \\
    : -n 1 sh -c 'echo ${PYTHONPATH-unset}' \\
    : -n 1 -env PYTHONPATH /python/junk printenv PYTHONPATH \\
    : -n 1 -env PYTHONPATH /x python3 -uE -c "$(cat see)" | LC_ALL=C sort"""
    result = pool.submit(job_dir, mpi=FAST, options=["--script"], **script(job_dir, text)).wait()
    seen = ["'' True", "'/x' False", "':/junk' True", "/python/junk", "None True", "unset"]
    assert result.stdout.splitlines() == seen


def test_mpi4py_built_for_another_mpi_is_refused(pool, job_dir):
    packages = pool.shared_dir()
    shutil.copytree(mpi4py() / "mpi4py", packages / "mpi4py")
    for module in packages.glob("mpi4py/MPI.mpich.*"):
        module.unlink()
    for module in packages.glob("mpi4py/MPI.openmpi.*"):  # as if built from source
        module.rename(module.with_name(module.name.replace(".openmpi", "")))
    (job_dir / "fail.py").write_text(f"#!/usr/bin/env {debian_python()}{FAILING}")
    command = ["-x", f"PYTHONPATH={packages}", "fail.py"]
    result = pool.submit(job_dir, command, nodes=2, mpi=FAST, transfer_input_files="fail.py").wait()
    assert result.exit_code == 125
    assert re.search(REFUSAL, result.stderr)
    assert result.stderr.endswith("or build it with the job's.\n")
