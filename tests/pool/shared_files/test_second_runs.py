"""A job that worked once works again, when its earlier output is among its inputs."""

import pytest
from support import MPIS
from support.campaigns.differential_draw import Op
from support.jobs.bare import bare_mpirun
from support.jobs.common import FAST, script
from support.sandboxes import contents

RANKS, PROGRAM = 6, "tests/support/programs/scripted.c"
# How rank 0 clears each old result, before all ranks write their slabs behind a header.
CLEARING = {
    "emptied": [Op(0, "write", "emptied", records=1)],
    "removed": [Op(0, "remove", "removed")],
    "renamed": [Op(0, "rename", "renamed.old", "renamed")],
    "replaced": [Op(0, "write", "new", records=1), Op(0, "rename", "replaced", "new")],
    "opened": [Op(0, "chmod", "opened", offset=0o644), Op(0, "write", "opened", records=1)],
}


def plan(slab, tag, clearing=CLEARING):
    ops = []
    for name, clear in clearing.items():
        order = reversed(range(RANKS))  # so that rank 0 makes its file last
        ops += [*clear, *(Op(r, "patch", name, "-", 1 + r * slab, slab, tag + r) for r in order)]
    return "".join(" ".join(map(str, op)) + "\n" for op in ops)


@pytest.mark.parametrize(("name", "flags"), [("openmpi4", []), ("mpich", ["-DOPEN_A_FILE"])])
def test_one_rank_clears_the_old_result_and_all_write_it_anew(pool, job_dir, name, flags):
    mpi, bare, gate = MPIS[name], pool.workdir(), pool.shared_dir()
    command = [mpi.build(PROGRAM, *flags), gate / "plan", gate]
    for slab, tag in (300, 1), (300, 1), (5, 100):
        (gate / "plan").write_text(plan(slab, tag))
        inputs = [path for path in CLEARING if (job_dir / path).exists()]
        bare_mpirun(pool, bare, mpi, RANKS, command)
        result = pool.submit(job_dir, command, mpi=mpi, transfer_input_files=inputs or None).wait()
        assert result.exit_code == 0, result.stderr
        assert "warning" not in result.stderr and "deleted" not in result.stderr
        expected, found = contents(bare), contents(job_dir)
        assert len(expected) == len(CLEARING) + bool(inputs) + bool(flags)
        assert {path: found[path] for path in expected} == expected


def driver(pool, job_dir, text, *inputs, flags=()):
    """In the text, `solve N` has all ranks write a slab of N records into `out`."""
    gate = pool.shared_dir()
    for slab in 5, 300:
        (gate / str(slab)).write_text(plan(slab, slab, {"out": []}))
    solve = f"solve() {{ mpirun -n {RANKS} {FAST.build(PROGRAM, *flags)} {gate}/$1 {gate} out; }}"
    lines = script(job_dir, f"set -e\n{solve}\n{text}")
    lines["transfer_input_files"] = ["program.sh", *inputs]
    return pool.submit(job_dir, mpi=FAST, **lines).wait()


@pytest.mark.parametrize("flags", [[], ["-DOPEN_A_FILE"]], ids=["plain", "MPI-IO"])
def test_what_a_script_removes_is_gone_for_its_next_launch(pool, job_dir, flags):
    text = "rm -f out; solve 300; solve 300; rm out; solve 5"
    for inputs in [], ["out"]:
        result = driver(pool, job_dir, text, *inputs, flags=flags)
        assert (result.exit_code, "warning" in result.stderr) == (0, False), result.stderr
        data = (job_dir / "out").read_bytes()
        assert (len(data), data.count(0)) == (16 * (1 + 5 * RANKS), 16)


@pytest.mark.parametrize(
    "text",
    [
        "solve 5; mv out first; solve 5",
        "solve 300; cksum out >sum",
        "solve 300; mpirun -n 1 mv out first; mpirun true",
    ],
)
def test_a_script_that_takes_one_part_for_the_whole_file_fails(pool, job_dir, text):
    result = driver(pool, job_dir, text)
    assert result.exit_code == 125
    assert "out was read or renamed on node 0" in result.stderr
    assert "still ran" not in result.stderr
