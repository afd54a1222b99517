"""The job's executable is the user's own script, which calls the wrapper on every node."""

import json

import pytest
from support.jobs.common import FAST
from support.jobs.work import read_record


def submit(pool, job_dir, text, inputs=(), **lines):
    pool.cli(
        "wrapper", "--mpi-prefix", FAST.prefix, "--ranks-per-node", 1, "-o", "mpi", cwd=job_dir
    )
    (job_dir / "own.sh").write_text(f"#!/bin/sh\nN=$_CONDOR_PROCNO\n{text}\n")
    files = ["mpi", *inputs]
    return pool.submit(job_dir, nodes=2, executable="own.sh", transfer_input_files=files, **lines)


@pytest.mark.both_suites
def test_two_calls_both_run_and_all_files_arrive(pool, job_dir):
    (job_dir / "given").write_text("given\n")
    before = (job_dir / "given").stat()
    text = """
        mkdir made; echo before | tee before.$N > made/before.$N
        ./mpi sh -c 'cat given before.$CONDOR_MPI_NODE > first.$CONDOR_MPI_NODE
                     echo $CONDOR_MPI_NODE > log; echo one' || exit 99
        cat first.$N made/before.$N | tee between.$N > made/between.$N
        ./mpi sh -c 'cp between.$CONDOR_MPI_NODE second.$CONDOR_MPI_NODE; echo two; exit 7'
        code=$?
        [ $N = 0 ] || exit 0
        cat given second.0 > after
        exit $code
    """
    job = submit(pool, job_dir, text, ["given"], **{"+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'})
    result = job.wait()
    assert (result.exit_code, result.starts, result.stdout) == (7, 1, "one\none\ntwo\ntwo\n")
    both = "given\nbefore\nbefore\n"
    expected = {"before": "before\n", "made/before": "before\n", "first": "given\nbefore\n"}
    expected.update({"between": both, "made/between": both, "second": both})
    for name, content in expected.items():
        assert [(job_dir / f"{name}.{node}").read_text() for node in (0, 1)] == [content] * 2
    assert (job_dir / "after").read_text() == f"given\n{both}"
    assert (job_dir / "given").stat().st_ino == before.st_ino
    assert not list(job_dir.rglob("*.attempt-*")) and not list(job_dir.glob(".condor-mpi-*"))
    logs = pool.cli("logs", job.id, cwd=job_dir)
    assert logs.stdout == result.stdout and "restart" not in logs.stderr
    assert json.loads(pool.cli("status", "--json", job.id).stdout)["exit_code"] == 7
    assert "restart" not in pool.cli("why", job.id).stdout


def test_htcondors_own_transfer_undoes_no_delivery_and_misses_no_listed_file(pool, job_dir):
    gate = pool.shared_dir() / "node-0-has-left"
    text = f"""
        ./mpi sh -c 'echo $CONDOR_MPI_NODE > same; [ $CONDOR_MPI_NODE = 0 ] || echo 1 > of-one'
        mkdir below; (cd below; ../mpi true); [ $? = 125 ] || exit 98
        [ $N = 0 ] || until [ -e {gate} ]; do sleep 0.05; done
        [ $N = 1 ] || cp same packed
    """
    lines = {"+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'}
    job = submit(pool, job_dir, text, transfer_output_files="same, of-one, packed", **lines)
    job.wait_until((job_dir / "packed").exists, what="node 0's transfer")
    gate.touch()
    result = job.wait()
    assert (result.exit_code, result.starts) == (0, 1) and "no node wrote" not in result.stderr
    assert "but the ranks would start in" in result.stderr
    names = ("same", "same.node-1", "of-one", "packed")
    assert [(job_dir / name).read_text() for name in names] == ["0\n", "1\n", "1\n", "0\n"]


def test_after_a_restart_a_finished_call_is_not_run_again_and_its_files_are_back(pool, job_dir):
    flag, runs = pool.shared_dir() / "first-start", pool.shared_dir()
    text = f"""
        ./mpi sh -c 'mktemp {runs}/XXX; echo made | tee same own.$CONDOR_MPI_NODE' || exit 99
        [ -e {flag}.$N ] || {{ touch {flag}.$N; exec sleep 300; }}
        mkdir last; cat same own.$N >last/$N && exec ./mpi true
    """
    job = submit(pool, job_dir, text)
    job.wait_until(lambda: len(list(flag.parent.glob("first-start.*"))) == 2, what="both nodes")
    job.vacate()
    result = job.wait()
    assert (result.exit_code, result.starts) == (0, 2)
    assert [(job_dir / f"last/{node}").read_text() for node in (0, 1)] == ["made\n" * 2] * 2
    assert len(list(runs.iterdir())) == 2


def test_a_very_deep_folder_in_the_sandbox_is_no_fault(pool, job_dir):
    text = f"mkdir -p deep{'/d' * 1100}; exec ./mpi --exclude deep touch made"
    result = submit(pool, job_dir, text).wait()
    assert (result.exit_code, result.stderr, (job_dir / "made").exists()) == (0, "", True)


def test_only_what_differs_from_an_input_counts_as_the_scripts_work(pool, job_dir):
    for name in ("given", "changed"):
        (job_dir / name).write_text("in\n")
    text = "[ $N = 1 ] || echo IN >changed; exec ./mpi true"
    job = submit(pool, job_dir, text, ["changed", "given"])
    assert (job.wait().exit_code, (job_dir / "changed").read_text()) == (0, "IN\n")
    manifest = job_dir / f".condor-mpi/{job.id}/attempt-1.manifest.json"
    assert [entry["name"] for entry in json.loads(manifest.read_text())["entries"]] == ["changed"]


def test_a_later_call_leaves_the_parts_that_an_earlier_one_delivered(pool, job_dir):
    text = """
        ./mpi sh -c 'echo one $CONDOR_MPI_NODE >>lg'
        ./mpi sh -c 'echo two $CONDOR_MPI_NODE >>lg'
    """
    assert submit(pool, job_dir, text).wait().exit_code == 0
    found = [(job_dir / name).read_text() for name in ("lg", "lg.node-1")]
    assert found == ["one 0\ntwo 0\ntwo 1\n", "one 1\n"]


def test_node_0_notes_the_sizes_by_which_a_late_node_knows_a_whole_file(pool, job_dir):
    gate = pool.shared_dir() / "go"
    text = f"""
        ./mpi sh -c 'echo same >lg'
        touch {gate}.$_CONDOR_PROCNO; until [ -e {gate} ]; do sleep 0.05; done
    """
    job = submit(pool, job_dir, text)
    job.wait_until(gate.with_suffix(".0").exists)
    spool = read_record(job_dir / ".condor-mpi" / job.id, "attempt")[0]["spool"]
    assert '"lg":5' in pool.on("ap", "sh", "-c", f"cat {spool}/sizes.*").stdout.replace(" ", "")
    gate.touch()
    assert job.wait().exit_code == 0
