"""A job that worked once works again, when its earlier output is among its inputs."""

import pytest
from support import MPIS
from support.campaigns.differential_draw import Op
from support.jobs.bare import bare_mpirun
from support.sandboxes import contents

RANKS = 6
# How rank 0 clears each old result, before all ranks write their slabs behind a header.
CLEARING = {
    "emptied": Op(0, "write", "emptied", records=1),
    "removed": Op(0, "remove", "removed"),
    "renamed": Op(0, "rename", "renamed.old", "renamed"),
}


def plan(slab, tag):
    ops = []
    for name, clear in CLEARING.items():
        slabs = (Op(r, "patch", name, "-", 1 + r * slab, slab, tag + r) for r in range(RANKS))
        ops += [clear, *slabs]
    return "".join(" ".join(map(str, op)) + "\n" for op in ops)


@pytest.mark.parametrize("name", ["mpich", "openmpi4"])
def test_one_rank_clears_the_old_result_and_all_write_it_anew(pool, job_dir, name):
    mpi, bare, gate = MPIS[name], pool.workdir(), pool.shared_dir()
    command = [mpi.build("tests/support/programs/scripted.c"), gate / "plan", gate]
    for slab, tag in (300, 1), (300, 1), (5, 100):
        (gate / "plan").write_text(plan(slab, tag))
        inputs = [path for path in CLEARING if (job_dir / path).exists()]
        bare_mpirun(pool, bare, mpi, RANKS, command)
        result = pool.submit(job_dir, command, mpi=mpi, transfer_input_files=inputs or None).wait()
        assert result.exit_code == 0, result.stderr
        assert "warning" not in result.stderr and "deleted" not in result.stderr
        expected, found = contents(bare), contents(job_dir)
        assert len(expected) == 3 + bool(inputs)
        assert {path: found[path] for path in expected} == expected
