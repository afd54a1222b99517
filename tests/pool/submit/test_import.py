"""`condor-mpi import`."""

import shutil

from support import MPIS

OLD = """\
# A job for the café's cluster
Universe   = parallel
prog=hello
  executable = /usr/share/doc/condor/examples/openmpiscript
transfer_executable = false
args = $(prog) one \\
    two
GetEnv = True
RequestCpus = 1
should_transfer_files = ALWAYS
transfer_input_file = hello
when_to_transfer_output = on_exit_or_evict
output = out.$(NODE)
error  = err.$(NODE)
+ParallelShutdownPolicy = "WAIT_FOR_ALL"
periodic_hold = NoSuchAttribute > 1
machine_count = 3
queue"""


def test_imported_file_runs_with_as_many_ranks_as_before(pool, job_dir):
    mpi = MPIS["openmpi4"]
    shutil.copyfile(mpi.build("tests/support/programs/hello.c"), job_dir / "hello")
    (job_dir / "old.sub").write_bytes(b"\xef\xbb\xbf" + OLD.replace("\n", "\r\n").encode())
    (job_dir / "new.sub").write_text(pool.cli("import", "old.sub", cwd=job_dir).stdout)
    pool.cli("wrapper", "--mpi-prefix", mpi.prefix, "-o", "mpi-wrapper", cwd=job_dir)
    done = pool.as_user("condor_submit", "-terse", "new.sub", cwd=job_dir)
    result = pool.job(done.stdout.split()[0], job_dir).wait()
    assert result.exit_code == 0 and result.stdout.count("of 3 sum 3") == 3
