"""The examples for packaged simulation codes leave what a bare mpirun leaves."""

import re
import shutil

from support.sandboxes import contents
from support.software.cache import CLONE
from support.software.codes import code_prefix


def both_ways(pool, name, before, command, after):
    """Returns the folder of the example, and that of the same commands under a bare mpirun."""
    prefix, ours, bare = code_prefix(name), pool.workdir(), pool.workdir()
    active = f"export CONDA_PREFIX={prefix} WM_PROJECT_DIR={prefix} PATH={prefix}/bin:$PATH"
    lines = {
        ours: "./run.sh --requirements 'SlotID == 1'",  # on two hosts
        bare: f"{before}; mpirun -launcher fork -n 4 {command}; {after}",
    }
    for folder, line in lines.items():
        shutil.copytree(CLONE / "examples" / name, folder, dirs_exist_ok=True)
        pool.as_user("sh", "-ec", f"{active}; {line}", cwd=folder, timeout=300)
    return ours, bare


def results(folder):
    ours = r"\.condor-mpi/.*|\w+-\d+\.(out|err|log)"
    return {name: data for name, data in contents(folder).items() if not re.fullmatch(ours, name)}


def test_openfoam(pool):
    solver = "-env LD_PRELOAD $CONDA_PREFIX/lib/mpich*/libPstream.so laplacianFoam -parallel"
    steps = "blockMesh; decomposePar", solver, "reconstructPar"
    ours, bare = (results(f) for f in both_ways(pool, "openfoam", *steps))
    assert {"10/T", "processor0/5/T", "processor3/10/T"} <= ours.keys()
    assert ours == bare


def test_meep(pool):
    ours, bare = both_ways(pool, "meep", ":", "python disc.py", ":")
    files = sorted(path.name for path in bare.glob("*.h5"))
    assert len(files) == 4 and {*results(ours)} == {*files, "disc.py", "run.sh"}
    for name in files:  # it fails if any value differs
        pool.as_user(code_prefix("meep") / "bin/h5diff", ours / name, bare / name)
