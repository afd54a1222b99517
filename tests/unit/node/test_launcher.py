"""The scripts that an MPI's launcher starts in place of ssh and of each rank."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from condor_mpi.node.ranks.launch.launcher import Launcher

ADAPTER = SimpleNamespace(
    rank_variable="RANK",
    closes_every_descriptor=False,
    search_paths=lambda job: {},
    daemon_environment=dict,
)


@pytest.fixture
def run(tmp_path):
    """Runs a script of a launcher that has gone. The user has exported a `cd` that prints."""
    loop = SimpleNamespace(watch=lambda descriptor, reader: None)
    Launcher(loop, None, None, ADAPTER, str(tmp_path), {}, [0], 1, "").end()

    def run_script(shell, script, rank=0):
        given = {"CONDOR_MPI_LAUNCH": str(tmp_path), "RANK": str(rank)}
        given["BASH_FUNC_cd%%"] = '() { builtin cd "$@" && echo moved; }'
        words = [shell, tmp_path / script, "condor-mpi-node-1", "daemon"]
        done = subprocess.run(words, env={**os.environ, **given}, capture_output=True, timeout=60)
        return done.returncode, done.stdout

    return run_script


@pytest.mark.parametrize("shell", ["dash", "bash"])
@pytest.mark.parametrize("script", ["shim", "condor-mpi-agent"])
def test_one_that_starts_after_the_supervisor_has_died_ends_in_silence(run, shell, script):
    assert run(shell, script) == (0, b"")


def test_the_shim_of_another_nodes_rank_fails(run):
    assert run("dash", "shim", rank=5) == (255, b"")
