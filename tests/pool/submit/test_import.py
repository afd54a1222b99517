"""`condor-mpi import`."""

import shutil

import pytest
from support import MPIS
from support.jobs.submit_file import OLD


def test_imported_file_runs_with_as_many_ranks_as_before(pool, job_dir):
    mpi = MPIS["openmpi4"]
    shutil.copyfile(mpi.build("tests/support/programs/hello.c"), job_dir / "hello")
    (job_dir / "old.sub").write_bytes(b"\xef\xbb\xbf" + OLD.replace("\n", "\r\n").encode())
    (job_dir / "new.sub").write_text(pool.cli("import", "old.sub", cwd=job_dir).stdout)
    pool.cli("wrapper", "--mpi-prefix", mpi.prefix, "-o", "mpi-wrapper", cwd=job_dir)
    done = pool.as_user("condor_submit", "-terse", "new.sub", cwd=job_dir)
    result = pool.job(done.stdout.split()[0], job_dir).wait()
    assert result.exit_code == 0 and result.stdout.count("of 3 sum 3") == 3


@pytest.mark.both_suites
def test_several_queue_statements_become_one_with_the_same_blocks(pool, job_dir):
    (job_dir / "old.sub").write_text(
        "universe = parallel\nexecutable = openmpiscript\narguments = --per-node /bin/true\n"
        "should_transfer_files = YES\nrequest_cpus = $(cpus)\nlog = log\n"
        'machine_count = 1\ncpus = 1\nrequirements = Machine == "ep1"\nqueue\n'
        'machine_count = 2\ncpus = 2\nrequirements = Machine == "ep2"\nqueue\n'
        'machine_count = 1\nRequirements = Machine != \\\n  "ep2"\nqueue 1\n'
    )
    (job_dir / "new.sub").write_text(pool.cli("import", "old.sub", cwd=job_dir).stdout)
    pool.cli("wrapper", "-o", "mpi-wrapper", cwd=job_dir)
    done = pool.as_user("condor_submit", "-terse", "-append", "hold = true", "new.sub", cwd=job_dir)
    job = pool.job(done.stdout.split()[0], job_dir)
    blocks = pool.as_user("condor_q", job.cluster, "-af", "MaxHosts", "RequestCpus").stdout
    assert blocks.splitlines() == ["1 1", "2 2", "1 2"]
    job.release()
    assert job.wait().exit_code == 0
    assert [job.host_of(node) for node in range(4)].count("ep2") >= 2
