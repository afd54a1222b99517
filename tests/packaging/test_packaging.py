"""The project works when installed away from its checkout, in each way that the README offers."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import zipfile

import pytest
from support.newcomer import (
    IS_ROOT,
    assert_pi_from_three_nodes,
    finish,
    new_user,
    shared_downloads,
)
from support.software.cache import CLONE


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
    command = ["git", "-C", folder, *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def clone(target):
    """Make a repository of the checkout as it is now, uncommitted changes included."""
    names = git(CLONE, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in names.split("\0"):
        if (CLONE / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CLONE / name, target / name)
    git(target, "init", "--quiet")
    git(target, "add", "--all")
    git(target, "commit", "--quiet", "--message", "Snapshot")
    return target


def install(user, requirement):
    """Install into a new environment that has no pip of its own, as uv and pipx make them."""
    venv = user.home / "an environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", requirement], check=True)
    user.command = [str(venv / "bin/condor-mpi")]


@pytest.fixture
def user(tmp_path_factory):
    with new_user() as user:
        user.use_downloads(shared_downloads(tmp_path_factory))
        yield user


def test_wheel_holds_the_shipped_folders_and_runs_the_demo(user, tmp_path):
    source = clone(tmp_path / "source")
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path]
    subprocess.run([*build, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        for folder in ("wrappers", "submit_templates"):
            names = git(source, "ls-files", folder).splitlines()
            assert names
            for name in names:
                assert archive.read(f"condor_mpi/_data/{name}") == (source / name).read_bytes()
    shutil.rmtree(source)

    install(user, wheel)
    assert_pi_from_three_nodes(user.json("demo"))
    user.assert_nothing_left()


def test_installation_from_a_git_url_runs_the_demo(user, tmp_path):
    source = clone(tmp_path / "source")
    install(user, f"git+{source.as_uri()}")
    shutil.rmtree(source)
    if IS_ROOT:  # as in a container
        user.script("bin/unshare", "echo 'unshare: Operation not permitted' >&2; exit 1")
    assert_pi_from_three_nodes(user.json("demo"))
    user.assert_nothing_left()


def test_one_command_takes_an_ordinary_user_from_a_fresh_clone_to_the_result():
    with new_user(ordinary=True) as user:
        script = clone(user.home / "clone") / "scripts/demo"
        user.own(user.home)
        user.env["PYTHON"] = user.python
        first = finish(user.spawn(script, "--json"))
        result = json.loads(first.stdout)
        assert_pi_from_three_nodes(result)
        assert result["htcondor"]["fetched"] and result["mpi"]["fetched"]
        assert "Installing" in first.stderr
        user.assert_nothing_left()

        again = finish(user.spawn(script, "--help"))
        assert again.stderr == ""


def test_one_command_names_the_python_that_it_lacks():
    with new_user() as user:
        script = clone(user.home / "clone") / "scripts/demo"
        user.env["PYTHON"] = str(user.script("old-python", "exit 1"))
        assert "found no Python 3.9 or later" in finish(user.spawn(script), 125).stderr
