"""Nodes that run in the job's own directory have nothing to send, and so do not search it."""

from support.jobs.common import FAST, script
from support.kernel import openings


def test_no_node_walks_the_jobs_directory(make_pool):
    pool = make_pool(2, shared_filesystem=True)
    job_dir = pool.workdir()
    (job_dir / "archive").mkdir()
    text = "mpirun -ppn 1 sh -c 'echo >new.$CONDOR_MPI_NODE'; condor-mpi-gather 'new.*'"
    lines = {**script(job_dir, f"{text}; condor-mpi-bcast new.0"), "transfer_input_files": None}
    lines.update(should_transfer_files="NO", when_to_transfer_output=None)
    pool.cli("wrapper", "--mpi-prefix", FAST.prefix, "--script", "-o", "wrapper", cwd=job_dir)
    job = pool.submit(job_dir, nodes=2, executable="wrapper", hold=True, **lines)
    with openings(job_dir / "archive") as count:
        job.release()
        result = job.wait()
        assert (result.exit_code, result.stderr, count()) == (0, "", 0)
    assert sorted(path.name for path in job_dir.glob("new.*")) == ["new.0", "new.1"]
