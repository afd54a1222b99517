"""Ranks that each form a world of their own, and Python ranks that exit alone."""

import shutil
import textwrap

import pytest
from support import MPIS
from support.hosts.sites import mpi4py
from support.jobs.common import FAST, script
from support.software.image import debian_python, image

EXITING = """
import sys, time
from mpi4py import MPI
try:
    sys.exit(9)
except SystemExit as error:
    assert error.code == 9
if MPI.COMM_WORLD.rank == 1:
    {leave}
{rest}
"""


@pytest.mark.parametrize("name", ["debian-mpich", "openmpi4"])
def test_ranks_that_never_meet_their_launcher_are_no_success(pool, job_dir, name):
    mpi = MPIS[name]
    shutil.copy(mpi.build("tests/support/programs/hello.c"), job_dir)
    alone = f"exec env -i HOME=/tmp PATH={mpi.prefix}/bin:/usr/bin OMPI_MCA_plm=isolated ./hello"
    lines = {**script(job_dir, alone), "transfer_input_files": "program.sh, hello"}
    result = pool.submit(job_dir, nodes=2, cpus=1, mpi=mpi, **lines).wait()
    assert (result.exit_code, result.stdout.count("rank 0 of 1")) == (125, 2)
    assert "./hello is an MPI program, but no rank of it ever contacted" in result.stderr


def test_a_stripped_program_with_a_static_mpi_is_no_success_either(pool, job_dir):
    mpi = MPIS["debian-mpich"]
    optional = (
        image().glob(f"usr/lib/*/lib{name}.so.?") for name in ("amdhip64", "ucc", "ze_loader")
    )
    static = ["-s", "-l:libmpich.a", "-lhwloc", "-lucp", "-lucs"]
    static += [f"-l:{path.name}" for found in optional for path in found]
    program = mpi.build("tests/support/programs/hello.c", *static)
    assert program.read_bytes().index(b"\0MPI_Init") > 1 << 20
    result = pool.submit(job_dir, ["env", "-i", program], nodes=2, cpus=1, mpi=mpi).wait()
    assert (result.exit_code, result.stdout.count("rank 0 of 1")) == (125, 2)


@pytest.mark.parametrize("inner", ["/mnt/gated /srv", "{python} /mnt/solve.py"])
def test_nor_is_a_program_that_only_its_container_shows(pool, job_dir, inner):
    inner = inner.format(python=debian_python())
    mpi, inside, gate = MPIS["debian-mpich"], pool.shared_dir(), pool.shared_dir()
    shutil.copy(mpi.build("tests/support/programs/gated.c"), inside)
    (inside / "solve.py").write_text("from mpi4py import MPI\nimport time\ntime.sleep(5)\n")
    variables = f"PATH=$PATH PYTHONPATH={mpi4py()} MPI4PY_MPIABI=mpich"
    (inside / "entry").write_text(f"(sleep 5; touch /srv/go) &\nenv -i {variables} {inner}\n")
    container = f"bwrap --dev-bind / / --bind {inside} /mnt --bind {gate} /srv sh /mnt/entry"
    result = pool.submit(job_dir, container.split(), nodes=2, cpus=1, mpi=mpi).wait()
    assert result.exit_code == 125, result.stderr
    assert f"{inner.split()[0]} is an MPI program, but no rank" in result.stderr


def in_steps(pool, job_dir, mpi, steps):
    """`alone` runs an MPI program for a second, with no variables."""
    hello, gated = (mpi.build(f"tests/support/programs/{name}.c") for name in ("hello", "gated"))
    shutil.copy(gated, job_dir / "hidden")
    text = f"""
        alone() {{
            mkdir gate$$; (until [ -e gate$$/ready.0 ]; do sleep .1; done; sleep 1; :> gate$$/go) &
            env -i HOME=/tmp PATH={mpi.prefix}/bin:/usr/bin OMPI_MCA_plm=isolated \\
                ./hidden gate$$
        }}
        {steps.format(together=hello)}
    """
    lines = {**script(job_dir, text), "transfer_input_files": "program.sh, hidden"}
    return pool.submit(job_dir, nodes=3, cpus=1, mpi=mpi, **lines).wait()


@pytest.mark.parametrize(
    ("name", "steps", "said"),
    [
        ("debian-mpich", "{together}; alone", "ranks 0, 1, 2 started it without the variables"),
        ("openmpi4", "{together}; alone", "ranks 0, 1, 2 started it without the variables"),
        ("debian-mpich", "alone; exec {together}", "ranks 0, 1, 2 started it without"),
        ("debian-mpich", "[ $CONDOR_MPI_RANK = 0 ] || alone", "no rank of it ever contacted"),
    ],
)
def test_nor_is_one_that_only_some_steps_or_ranks_run(pool, job_dir, name, steps, said):
    result = in_steps(pool, job_dir, MPIS[name], steps)
    assert result.exit_code == 125, result.stderr
    assert "./hidden is an MPI program" in result.stderr and said in result.stderr


def test_nor_is_a_short_one_in_the_middle_of_a_long_step(pool, job_dir, mpi):
    """No process ends before it starts, and it does nothing but start and end its MPI."""
    hello = mpi.build("tests/support/programs/hello.c")
    alone = f"HOME=/tmp PATH={mpi.prefix}/bin OMPI_MCA_plm=isolated"
    text = f"mkfifo f$$; read -t 12 <>f$$; if true; then exec env -i {alone} {hello}; fi"
    lines = script(job_dir, f"exec bash -c '{text}'")
    result = pool.submit(job_dir, nodes=2, cpus=1, mpi=mpi, **lines).wait()
    assert (result.exit_code, result.stdout.count("rank 0 of 1")) == (125, 2), result.stderr


@pytest.mark.parametrize("name", ["openmpi4", "openmpi5"])
def test_nor_is_one_that_its_daemon_turns_away(pool, job_dir, name):
    hello = MPIS[name].build("tests/support/programs/hello.c")
    lines = script(job_dir, f"unset PMIX_RANK PMIX_NAMESPACE; if true; then {hello}; fi")
    result = pool.submit(job_dir, nodes=2, cpus=1, mpi=MPIS[name], **lines).wait(60)
    assert result.exit_code and " of 2" not in result.stdout, result.stderr


def python_job(pool, job_dir, name, text):
    (job_dir / "solve.py").write_text(textwrap.dedent(text))
    command = ["-x", f"PYTHONPATH={mpi4py()}", debian_python(), "solve.py"]
    lines = {"mpi": MPIS[name], "transfer_input_files": "solve.py"}
    return pool.submit(job_dir, command, nodes=2, cpus=1, **lines).wait()


def test_nor_is_a_python_that_drops_the_variables_itself(pool, job_dir):
    text = """
        import os, time
        for name in [name for name in os.environ if name.startswith("PMI")]:
            del os.environ[name]
        if True:
            from mpi4py import MPI
        time.sleep(2)
    """
    result = python_job(pool, job_dir, "debian-mpich", text)
    assert (result.exit_code, "no rank of it ever contacted" in result.stderr) == (125, True)


def test_a_step_that_only_loads_the_mpi_and_a_helper_that_ends_late_are_let_be(pool, job_dir):
    mpi = MPIS["openmpi4"]
    gated = mpi.build("tests/support/programs/gated.c")
    text = f"""
        import os, subprocess, sys, time
        load = "import ctypes, time; ctypes.CDLL('{mpi.prefix}/lib/libmpi.so'); time.sleep(1)"
        subprocess.run([sys.executable, "-c", load], env={{}}, check=True)
        from mpi4py import MPI
        time.sleep(1)
        os.mkdir(gate := f"gate{{MPI.COMM_WORLD.rank}}")
        alone = {{"HOME": "/tmp", "PATH": "{mpi.prefix}/bin", "OMPI_MCA_plm": "isolated"}}
        helper = subprocess.Popen(["{gated}", gate], env=alone)
        MPI.Finalize()
        time.sleep(1)
        open(f"{{gate}}/go", "w").close()
        sys.exit(helper.wait())
    """
    result = python_job(pool, job_dir, "openmpi4", text)
    assert (result.exit_code, result.stdout) == (0, "sum 0\n" * 2), result.stderr


def test_an_mpi_program_in_a_branch_that_is_not_taken_does_not_count(pool, job_dir):
    hello = FAST.build("tests/support/programs/hello.c")
    lines = script(job_dir, f'if [ -n "$USE_MPI" ]; then {hello}; else echo task; fi')
    result = pool.submit(job_dir, nodes=2, cpus=1, mpi=FAST, **lines).wait()
    assert (result.exit_code, result.stdout) == (0, "task\n" * 2), result.stderr


@pytest.mark.parametrize("name", ["debian-mpich", "mpich", "mvapich", "intel"])
def test_a_second_mpi_program_in_a_ranks_script_does_not_hang(pool, job_dir, name):
    hello = MPIS[name].build("tests/support/programs/hello.c")
    lines = script(job_dir, f"{hello}; {hello}")
    result = pool.submit(job_dir, nodes=2, cpus=1, mpi=MPIS[name], **lines).wait()
    # Intel MPI shuts the socket down, so its second program dies of SIGPIPE.
    code, said = (141, "code 141") if name == "intel" else (125, "a second MPI program")
    assert (result.exit_code, said in result.stderr) == (code, True), result.stderr


def test_one_rank_may_prepare_alone(pool, job_dir):
    steps = "[ $CONDOR_MPI_RANK != 1 ] || alone; {together}"
    result = in_steps(pool, job_dir, MPIS["debian-mpich"], steps)
    assert (result.exit_code, result.stdout.count(" of 3")) == (0, 3), result.stderr


def test_a_program_that_overwrites_its_variables_with_a_title_is_not_cut_off(pool, job_dir):
    rest = "MPI.Finalize()\ntime.sleep(1)"
    wipe = (
        "import ctypes, mpi4py, time\nmpi4py.rc.initialize = False\nfrom mpi4py import MPI\n"
        "libc = ctypes.CDLL(None)\nlibc.getenv.restype = ctypes.c_void_p\n"
        "old = libc.getenv(b'PMI_FD')\nlibc.setenv(b'PMI_FD', ctypes.string_at(old), 1)\n"
        "ctypes.memset(old - 7, 0, 7)\ntime.sleep(1)\nMPI.Init()\n"
    )
    (job_dir / "solve.py").write_text(wipe + rest)
    command = ["-x", f"PYTHONPATH={mpi4py()}", debian_python(), "solve.py"]
    lines = {"mpi": MPIS["debian-mpich"], "transfer_input_files": "solve.py"}
    result = pool.submit(job_dir, command, nodes=2, cpus=1, **lines).wait()
    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize(("ranks", "code", "printed"), [(2, 125, ""), (1, 0, "rank 0 of 1\n")])
def test_a_program_that_looks_for_pmix_runs_only_alone_under_hydra(
    pool, job_dir, ranks, code, printed
):
    program = MPIS["openmpi5"].build("tests/support/programs/pmix_client.c", "-lpmix")
    result = pool.submit(job_dir, [program], nodes=ranks, cpus=1, mpi=MPIS["debian-mpich"]).wait()
    assert (result.exit_code, result.stdout) == (code, printed)
    assert ("looks for a PMIx server" in result.stderr) == bool(code)


def python(pool, job_dir, mpi, **parts):
    (job_dir / "solve.py").write_text(EXITING.format(**parts))
    command = ["--grace", 2, "-x", f"PYTHONPATH={mpi4py()}", debian_python(), "solve.py"]
    return pool.submit(
        job_dir, command, nodes=2, cpus=1, mpi=mpi, transfer_input_files="solve.py"
    ).wait()


@pytest.mark.parametrize(
    ("name", "leave", "code"),
    [
        ("debian-mpich", "sys.exit(1)", 1),
        ("openmpi4", "raise SystemExit(3)", 3),
        ("openmpi5", "exit('no good')", 1),
    ],
)
def test_an_exit_on_one_python_rank_ends_the_job_with_its_code(pool, job_dir, name, leave, code):
    result = python(pool, job_dir, MPIS[name], leave=leave, rest="MPI.COMM_WORLD.barrier()")
    assert result.exit_code == code
    assert f"exited with code {code}, and waited in MPI_Finalize" in result.stderr


def test_ranks_that_still_work_after_anothers_exit_may_finish(pool, job_dir):
    rest = "for step in range(24):\n    print(step, flush=True)\n    time.sleep(0.25)"
    result = python(pool, job_dir, FAST, leave="sys.exit(2)", rest=rest)
    assert (result.exit_code, result.stdout.split()) == (2, [str(step) for step in range(24)])
