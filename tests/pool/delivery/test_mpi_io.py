"""With no shared file system, MPI-IO gives the right file, or the job fails at once and says why."""

import pytest
from support import MPIS
from support.campaigns.mpi_io import USES, Trial, together


def test_all_that_works_gives_the_files_and_stdout_of_a_bare_mpirun(pool, mpi):
    Trial(pool, mpi, together([use for use in USES.values() if not use.cause])).check()


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("openmpi4", "read back independently"),
        ("intel", "read back independent writes"),
        ("mvapich", "read back an open file"),
        ("openmpi5", "read a stale input"),
        ("mpich", "write at the shared pointer"),
        ("openmpi5", "write in order"),
        ("intel", "append"),
        ("mpich", "flush HDF5"),
        ("openmpi4", "reopen HDF5"),
    ],
)
def test_what_cannot_work_ends_the_job_and_is_named(pool, name, use):
    Trial(pool, MPIS[name], USES[use]).check()
