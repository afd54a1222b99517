"""The examples run as they are shipped."""

import shutil

import pytest
from support.hosts.sites import mpi4py, mpich_wheel
from support.jobs.debugging import with_debuggers
from support.software.cache import CLONE
from support.software.image import debian_python

PI = "pi is 3.14159265, from 4 ranks\n"
EXPECTED = {
    "c": PI,
    "mpi4py": PI,
    "hybrid": "4 threads in 2 ranks\n",
    "driver-script": "squares: 1 4 9 16\n",
    "carried-mpi": PI,
    "study": "300 3000\n350 3500\n400 4000\n",
    "deadlock": (CLONE / "examples/deadlock/stacks.txt").read_text(),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_the_example_prints_its_result(pool, job_dir, name):
    shutil.copytree(CLONE / "examples", job_dir, dirs_exist_ok=True)
    options = ["--requirements", "SlotID == 1"]  # on two hosts
    if name == "mpi4py":
        options += ["-x", f"PYTHONPATH={mpi4py()}"]
    if name == "deadlock":
        options += with_debuggers(pool, "eu-stack")
    if name == "carried-mpi":  # the access point cannot download it
        shutil.copytree(mpich_wheel(), job_dir / name / "mpi", symlinks=True)
    command = ["env", "-C", name, f"PYTHON={debian_python()}", "./run.sh", *options]
    assert pool.as_user(*command, cwd=job_dir).stdout.endswith(EXPECTED[name])
