"""Delivery into a directory with a past, and submit files as people really write them."""

import stat

import pytest
from support.jobs.work import Work


def test_what_earlier_jobs_left_in_the_way_costs_no_file(pool, job_dir):
    script = "mkdir was-folder locked; echo older | tee was-file was-folder/f >locked/r"
    pool.as_user("sh", "-c", f"{script}; chmod 555 locked", cwd=job_dir)
    script = """
        produce was-folder 10 was-folder.node-0; produce was-file/a/r 10 was-file.node-0/a/r
        produce locked/r 10; chmod 555 locked
    """
    work = Work(pool, job_dir, script, "--transfer-timeout=20", nodes=1)
    said = work.assert_delivered().stderr
    assert {(job_dir / name).read_text() for name in ("was-file", "was-folder/f")} == {"older\n"}
    assert stat.S_IMODE((job_dir / "locked").stat().st_mode) == 0o555
    assert all(f"arrives as {name}.node-0" in said for name in ("was-file", "was-folder"))


def test_links_that_lead_to_nothing_yet_are_seen_though_chirp_does_not_list_them(pool, job_dir):
    script = "mkdir large; ln -s large/r r; ln -s nowhere gone; ln -s loop loop"
    pool.as_user("sh", "-c", script, cwd=job_dir)
    script = "produce r 10 large/r; produce gone/r 10 gone.node-0/r; produce loop/r 9 loop.node-0/r"
    Work(pool, job_dir, script, "--transfer-timeout=20", nodes=1).assert_delivered()
    assert all((job_dir / name).is_symlink() for name in ("r", "gone", "loop"))


def test_a_link_that_cannot_be_followed_holds_back_no_file(pool, job_dir):
    long = "x" * 300
    pool.as_user("sh", "-c", f"ln -s {long} r; ln -s {long} out; ln -s loop loop", cwd=job_dir)
    script = f"""
        produce other 10; produce r 10 r.node-0; produce out/r 10 out.node-0/r
        ln -s {long} note; ln -s loop/x mine
    """
    result = Work(pool, job_dir, script, "--transfer-timeout=12", nodes=1).assert_delivered()
    assert "out is taken by a link that cannot be followed" in result.stderr
    assert all((job_dir / name).is_symlink() for name in ("r", "out", "note", "mine"))


def test_links_that_cannot_be_written_through_cost_only_their_own_names(pool, job_dir):
    script = """
        mkdir store closed; echo old | tee store/t closed/r >locked; chmod 555 closed locked
        ln -s store/t good; ln -s store folder; ln -s closed/r archived; ln -s locked read-only
        ln -s /no/such/place/r gone; ln -s /dev/stdout printed; ln -s /proc/version system
    """
    pool.as_user("sh", "-c", script, cwd=job_dir)
    names = ("folder", "archived", "read-only", "gone", "printed", "system")
    script = "produce good 10 store/t" + "".join(f"; produce {n} 10 {n}.node-0" for n in names)
    work = Work(pool, job_dir, script, "--transfer-timeout=20", nodes=1)
    said = work.assert_delivered().stderr
    assert {(job_dir / name).read_text() for name in ("closed/r", "locked")} == {"old\n"}
    assert all((job_dir / name).is_symlink() for name in names)
    assert "archived is taken by a link to a file in a folder that we may not write to" in said


def test_one_file_that_is_written_by_two_names_keeps_both_versions(pool, job_dir):
    pool.as_user("sh", "-c", "mkdir run1; ln -s run1 latest", cwd=job_dir)
    script = "produce run1/r 10 run1/r.node-0; touch -d @9 run1/r; produce latest/r 20 run1/r"
    work = Work(pool, job_dir, script, "--overwrite", nodes=1)
    assert "/r is taken, so node 0's arrives as" in work.assert_delivered().stderr


@pytest.mark.parametrize("written", ["latest", "run1"])
def test_the_jobs_own_output_is_known_under_any_of_its_names(pool, job_dir, written):
    pool.as_user("sh", "-c", "mkdir run1; ln -s run1 latest", cwd=job_dir)
    script = f"produce {written}/out 10 run1/out.node-0; echo printed"
    Work(pool, job_dir, script, nodes=1, output="latest/out").assert_delivered()
    assert (job_dir / "run1/out").read_text() == "printed\n"


def test_each_nodes_own_list_and_remaps_count_and_a_listed_link_brings_its_file(pool, job_dir):
    script = """
        produce r 10 r.$N.dat; touch junk; [ $N = 1 ] || produce own.$N 10
        produce step 10 folder/last.$N; mkdir folder; ln -s ../step folder/last.$N
    """
    work = Work(
        pool,
        job_dir,
        script,
        "--transfer-timeout=20",
        nodes=2,
        transfer_output_files="r, junk, folder, own.$(Node)",
        transfer_output_remaps='"r = r.$(Node).dat; junk = /dev/null"',
    )
    said = work.assert_delivered(125).stderr
    assert work.results() == {*work.written(), "folder"}
    assert "no node wrote own.1" in said
    assert "did not arrive" not in said
