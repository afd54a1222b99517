"""With no shared file system, MPI-IO gives the right file, or the job fails and says why."""

import pytest
from support import MPIS
from support.campaigns.mpi_io import LONG, OMPIO, USES, Trial, Use, together
from support.jobs.following import recorded
from support.sandboxes import contents, write

WORKING = [use for name, use in USES.items() if not use.cause and name != LONG]


def test_all_that_works_gives_the_files_and_stdout_of_a_bare_mpirun(pool, mpi):
    trial = Trial(pool, mpi, together(WORKING))
    trial.check()
    assert len(recorded(trial.job, "mpi-io")) == 1


def test_parts_that_will_merge_do_not_end_a_job_that_computes_on(pool):
    Trial(pool, MPIS["mpich"], USES[LONG]).check()


def test_two_ranks_on_each_node_write_into_a_folder_that_comes_before_any_mpi_io(pool):
    names = "write into a new folder", "write HDF5 independently"
    Trial(pool, MPIS["openmpi5"], together([USES[name] for name in names]), per_node=2).check()


def test_no_hold_is_lost_when_hdf5_empties_one_input_after_another(pool):
    uses = [Use(f"h5_write:{n}.h5", earlier=f"h5_write_all:{n}.h5") for n in range(30)]
    Trial(pool, MPIS["openmpi4"], together(uses)).check()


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


def test_a_stale_read_fails_a_program_that_exits_0_right_after_it(pool):
    Trial(pool, MPIS["mpich"], USES["read back independent writes"]).check(hang=False)


def test_ompio_ends_the_job_and_is_named(pool):
    Trial(pool, MPIS["openmpi4"], Use("write_all:data", OMPIO), OMPI_MCA_io="ompio").check()


@pytest.mark.parametrize(
    ("how", "hints"),
    [
        ({}, "romio_no_indep_rw true\ncb_nodes 1\nromio_ds_write disable\nstriping_unit 0\n"),
        ({"environment": "ROMIO_HINTS=mine"}, "cb_nodes 2\n"),
        ({"options": ["--no-route-mpi-io"]}, ""),
        ({"nodes": 1}, ""),
    ],
    ids=["ours", "the user's", "turned off", "one node"],
)
def test_which_hints_a_rank_gets(pool, job_dir, how, hints):
    write(job_dir, mine=b"cb_nodes 2\n")
    script = '[ "$PMI_RANK" != 0 ] || cat "${ROMIO_HINTS:-/dev/null}"'
    how = {"nodes": 2, "mpi": MPIS["mpich"], "transfer_input_files": "mine", **how}
    result = pool.submit(job_dir, ["sh", "-c", script], **how).wait()
    assert (result.exit_code, result.stdout) == (0, hints)


def test_nodes_that_share_the_jobs_directory_get_no_hints(make_pool):
    pool = make_pool(2, shared_filesystem=True)
    words = "-N", 2, "--shared-fs", "--mpi-prefix", MPIS["mpich"].prefix, "printenv"
    job_dir = pool.workdir()
    result = pool.job(pool.cli("submit", *words, cwd=job_dir).stdout.strip(), job_dir).wait()
    assert (result.exit_code, "PMI_RANK=1" in result.stdout) == (0, True)
    assert "ROMIO_HINTS" not in result.stdout


def test_a_job_without_mpi_io_gets_no_stand_ins_and_is_warned_of_a_stale_read(pool, job_dir):
    write(job_dir, read=b"old\n", listed=b"old\n")
    notes, hello = pool.shared_dir(), MPIS["mpich"].build("tests/support/programs/hello.c")
    script = f"""
        {hello} >/dev/null
        if [ $CONDOR_MPI_NODE = 0 ]; then
            mkdir made; for n in $(seq 100); do echo $n >made/$n; done
            echo new >listed; echo new >new; echo new >read
        fi
        until [ -e {notes}/go ]; do
            [ $CONDOR_MPI_NODE = 0 ] || {{ ls -l listed; cat read; }} >/dev/null; sleep 0.05
        done
        [ $CONDOR_MPI_NODE = 0 ] || ls -d made new read 2>/dev/null; true
    """
    write(job_dir, script=script.encode())
    how = {"options": ["--ranks-per-node", 1], "transfer_input_files": "script, read, listed"}
    job = pool.submit(job_dir, ["bash", "script"], nodes=2, mpi=MPIS["mpich"], **how)
    job.wait_until(lambda: recorded(job, "stale-read"), what="the stale read")
    (notes / "go").touch()
    result = job.wait()
    assert (result.exit_code, result.stdout, recorded(job, "mpi-io")) == (0, "read\n", [])
    assert [(line["path"], line["node"]) for line in recorded(job, "stale-read")] == [("read", 1)]
    assert f"warning: node 1 ({job.host_of(1)}) read its own copy of read" in result.stderr
    found = contents(job_dir)
    assert [found[name] for name in ("read", "new", "made/100")] == [b"new\n", b"new\n", b"100\n"]
