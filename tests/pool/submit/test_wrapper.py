"""The generated file, before it meets a pool."""

import os
import subprocess
import sys
import zipfile

import pytest

OPTIONS = ["--mpi-prefix", "/opt/my mpi", "--exclude", "$(touch pwned)\n`touch pwned`"]


def _generate(folder, *words, **environment):
    command = [sys.executable, "-m", "condor_mpi", "wrapper", *words]
    environment = {**os.environ, **environment}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def wrapper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrapper")
    assert _generate(folder, *OPTIONS, "-o", "wrapper", PYTHONHASHSEED="1").returncode == 0
    return folder / "wrapper"


def test_every_node_module_imports_on_the_oldest_and_newest_python(pool, job_dir):
    """A module that is imported only when something goes wrong must not be the second surprise."""
    folder = pool.shared_dir()
    pool.cli("wrapper", "-o", folder / "wrapper", cwd=job_dir)
    names = zipfile.ZipFile(folder / "wrapper").namelist()
    modules = [
        n[:-3].replace("/", ".") for n in names if n.startswith("condor") and n[-3:] == ".py"
    ]
    zipfile.ZipFile(folder / "wrapper").extractall(folder)
    text = f"import sys; sys.path.insert(0, '{folder}'); import tenacity, {', '.join(modules)}"
    versions = [
        pool.on(
            host, "python3", "-I", "-S", "-B", "-c", f"{text}; print(sys.version_info[1])"
        ).stdout
        for host in ("ep1", "ep2")
    ]
    assert int(versions[0]) == 9
    assert int(versions[1]) >= 14
