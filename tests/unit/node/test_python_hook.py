"""The hook that tells a node of an mpi4py rank's exit, tried on a real Python."""

import os
import subprocess
import sys

import pytest

from condor_mpi.node.prepare.python_hook import add_hook
from condor_mpi.node.scratch import Scratch

# So short that Python forgets none of the attributes that it looked up before the hook ran.
PROGRAM = """
import sys
class MPI:
    Is_initialized, Is_finalized = lambda: True, lambda: False
sys.modules["mpi4py.MPI"] = MPI
"""


@pytest.mark.parametrize(
    ("leave", "told"),
    [
        ("sys.exit(3)", ["exit-3", "5"]),
        ("raise SystemExit(4)", ["exit-4", "5"]),
        ("exit('no good')", ["exit-1", "5"]),
        ("sys.exit(0)", []),
        ("try: sys.exit(9)\nexcept SystemExit as error: error.code", []),
    ],
)
def test_only_an_exit_with_an_error_is_told(tmp_path, leave, told):
    (inbox := tmp_path / "inbox").touch()
    argv = [sys.executable, "-c", PROGRAM + leave]
    environment = {"PATH": os.defpath, "CONDOR_MPI_RANK": "5"}
    add_hook(Scratch(str(tmp_path)), argv, str(tmp_path), environment, str(inbox))
    subprocess.run(argv, env=environment, capture_output=True, check=False)
    assert inbox.read_text().split()[:2] == told
