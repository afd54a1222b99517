"""`condor-mpi import`."""

import shutil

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
