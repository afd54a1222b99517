"""A rank clears a file that ranks on other nodes have written in the same run, without MPI-IO."""

import time

import pytest
from support import MPIS
from support.campaigns.differential_draw import RECORD, Op
from support.jobs.bare import bare_mpirun
from support.jobs.common import FAST
from support.sandboxes import contents

PROGRAM = "tests/support/programs/scripted.c"


def slabs(name, ranks, records, tag):
    return [Op(r, "patch", name, "-", r * records, records, tag + r) for r in range(ranks)]


def age(path):
    return time.time() - path.stat().st_mtime


def command_for(pool, mpi, ops, *flags):
    gate = pool.shared_dir()
    (gate / "plan").write_text("".join(" ".join(map(str, op)) + "\n" for op in ops))
    return [mpi.build(PROGRAM, *flags), gate / "plan", gate], gate


@pytest.mark.parametrize(("name", "cpus"), [("openmpi4", 2), ("mpich", 2), ("debian-mpich", 1)])
def test_the_other_nodes_follow_a_nodes_first_rank(pool, job_dir, name, cpus):
    mpi, ranks, ops = MPIS[name], 3 * cpus, []
    for path, clear in {
        "emptied": [Op(0, "write", "emptied")],
        "emptied-by-all": [Op(rank, "write", "emptied-by-all") for rank in range(ranks)[::-1]],
        "emptied-on-node-1": [Op(cpus, "write", "emptied-on-node-1")],
        "shortened": [Op(0, "resize", "shortened", records=2)],
        "removed": [Op(0, "remove", "removed")],
        "renamed": [Op(0, "rename", "older/renamed", "renamed")],
    }.items():
        ops += [*slabs(path, ranks, 300, 10), *clear, *slabs(path, ranks, 5, 20)]
    for step, records in enumerate([300, 40, 3]):
        ops += [
            *slabs("state.tmp", ranks, records, 30 * step + 1),
            Op(0, "rename", "state", "state.tmp"),
        ]
    ops += [*slabs("padded", ranks, 300, 1), Op(0, "resize", "padded", records=300 * ranks - 7)]
    ops += [*slabs("scratch", ranks, 5, 1), Op(0, "remove", "scratch")]
    (command, _), bare = command_for(pool, mpi, ops), pool.workdir()
    bare_mpirun(pool, bare, mpi, ranks, command)
    result = pool.submit(job_dir, command, mpi=mpi, cpus=cpus).wait()
    assert (result.exit_code, "warning" in result.stderr) == (0, False), result.stderr
    expected, found = contents(bare), contents(job_dir)
    assert len(expected["state"]) == 3 * ranks * RECORD
    assert {path: found.get(path) for path in expected} == expected
    assert found.keys().isdisjoint(["scratch", "state.tmp"])


def test_another_ranks_clearing_fails_the_job_and_keeps_the_parts(pool, job_dir):
    (job_dir / "out").write_text("an earlier result")
    ops = [*slabs("out", 6, 300, 10), Op(1, "write", "out"), *slabs("out", 6, 5, 20)]
    result = pool.submit(job_dir, command_for(pool, FAST, ops)[0], mpi=FAST).wait()
    assert result.exit_code == 125
    assert "out was written on nodes 0, 1, 2, and cannot be merged: one cleared" in result.stderr
    assert (job_dir / "out").read_text() == "an earlier result"
    assert len(list(job_dir.glob(".condor-mpi/**/out"))) == 3


def test_a_file_that_was_read_is_not_removed_on_the_other_nodes(pool, job_dir):
    copy = Op(0, "derive", "copy", "out", records=1)
    ops = [*slabs("out", 6, 300, 10), copy, Op(0, "remove", "out")]
    result = pool.submit(job_dir, command_for(pool, FAST, ops)[0], mpi=FAST).wait()
    assert "warning: node 0" in result.stderr and "read its own copy of out" in result.stderr
    assert len((job_dir / "out").read_bytes().replace(b"\0", b"")) == 4 * 300 * RECORD


def test_parts_from_a_checkpoint_are_cleared_too(pool, job_dir):
    ops = [*slabs("out", 6, 300, 10), Op(0, "pause", "-", "saved")]
    command, gate = command_for(pool, FAST, [*ops, Op(0, "write", "out"), *slabs("out", 6, 5, 20)])
    options = ["--checkpoint", "saved.*", "--checkpoint", "out"]
    job = pool.submit(job_dir, command, mpi=FAST, options=options)
    job.wait_until(lambda: len(list(gate.glob("paused.*"))) == 6, what="the pause")
    job.wait_until(lambda: min(map(age, gate.iterdir())) > 1, what="files that are at rest")
    job.vacate()
    job.wait_until(lambda: job.starts > 1, what="the restart")
    (gate / "go").touch()
    result = job.wait()
    first = next(job_dir.glob(".condor-mpi/*/attempt-1.stderr")).read_text()
    assert "warning" not in first
    assert (result.exit_code, "continuing from checkpoint" in result.stderr) == (0, True)
    data = (job_dir / "out").read_bytes()
    assert (len(data), data.count(0)) == (6 * 5 * RECORD, 0)


def test_renaming_an_input_that_several_nodes_have_written_fails_the_job(pool, job_dir):
    (job_dir / "field").write_bytes(b"x" * 100 * RECORD)
    ops = [*slabs("field", 6, 5, 10), Op(0, "rename", "done", "field")]
    command, _ = command_for(pool, FAST, ops)
    result = pool.submit(job_dir, command, mpi=FAST, transfer_input_files="field").wait()
    assert result.exit_code == 125
    assert "field was read or renamed on node 0" in result.stderr


def test_a_long_loop_of_checkpoints_is_followed_at_every_step(pool, job_dir):
    program = MPIS["openmpi4"].build("tests/support/programs/checkpoints.c")
    result = pool.submit(job_dir, [program, 400], nodes=2, mpi=MPIS["openmpi4"]).wait(600)
    assert (result.exit_code, "warning" in result.stderr) == (0, False), result.stderr
    assert (job_dir / "state").read_bytes() == b"".join(bytes([r + 1]) * 8601 for r in range(4))


@pytest.mark.parametrize("records", [5, 5000])
def test_renaming_a_part_that_did_not_look_shared_fails_the_job(pool, job_dir, records):
    header = [Op(rank, "patch", "new", records=1) for rank in (0, 2, 4)]
    parts = [Op(r, "patch", "new", "-", 1 + r * records, records, 10 + r) for r in range(6)]
    command, _ = command_for(pool, FAST, [*header, *parts, Op(0, "rename", "done", "new")])
    result = pool.submit(job_dir, command, mpi=FAST).wait()
    assert result.exit_code == 125
    assert "new was read or renamed on node 0" in result.stderr


def test_such_a_rename_is_not_forgotten_when_mpi_io_begins(pool, job_dir):
    header = [Op(rank, "patch", "new", records=1) for rank in (0, 2, 4)]
    parts = [Op(r, "patch", "new", "-", 1 + r * 5000, 5000, 10 + r) for r in range(6)]
    ops = [*header, *parts, Op(0, "rename", "done", "new"), Op(0, "mpi-io", "later")]
    result = pool.submit(job_dir, command_for(pool, FAST, ops, "-DOPEN_LATER")[0], mpi=FAST).wait()
    assert result.exit_code == 125
    assert "new was read or renamed on node 0" in result.stderr


def test_an_input_may_be_set_aside_before_mpi_io_writes_its_name(pool, job_dir):
    (job_dir / "out").write_bytes(b"earlier result")
    ops = [Op(0, "rename", "out.old", "out"), Op(0, "mpi-io", "out")]
    command, _ = command_for(pool, FAST, ops, "-DOPEN_LATER")
    result = pool.submit(job_dir, command, mpi=FAST, transfer_input_files="out").wait()
    assert result.exit_code == 0, result.stderr
    assert contents(job_dir)["out"] == bytes(range(6))
    assert contents(job_dir)["out.old"] == b"earlier result"


def test_an_input_that_one_node_has_made_anew_is_not_merged_with_the_old_one(pool, job_dir):
    (job_dir / "field").write_bytes(b"\1" * RECORD)
    ops = [*slabs("field", 6, 300, 10)[2:], Op(0, "remove", "field"), *slabs("field", 6, 5, 20)]
    command, _ = command_for(pool, FAST, ops)
    result = pool.submit(job_dir, command, mpi=FAST, transfer_input_files="field").wait()
    assert (result.exit_code, (job_dir / "field").read_bytes()) == (125, b"\1" * RECORD)
