"""A submit file's lines about output keep their meaning, or are refused before the program runs."""

import pytest
from support.jobs.work import Work


def test_listed_output_keeps_its_meaning_whichever_node_writes_it(pool, job_dir):
    (job_dir / "run").mkdir()
    (job_dir / "run/given").write_text("the input")
    elsewhere = pool.workdir()
    script = f"""
        produce folder/sub/f.$N 100; produce contents/c.$N 100 c.$N; touch unlisted.$N
        produce moved/m.$N 100 renamed/m.$N
        if [ $N = 1 ]; then
            produce only-one 100; produce deep/flat 100 flat; produce 'a b' 100 'new/c d'
            produce far 100 {elsewhere}/near
        fi
    """
    listed = ["folder", "contents/", "only-one", "deep/flat", "a b", "far", "moved", "given"]
    work = Work(
        pool,
        job_dir,
        script,
        inputs=["given"],
        initialdir="run",
        transfer_output_files=listed,
        transfer_output_remaps=f'"a b = new/c d; far={elsewhere}/near;moved = renamed"',
    )
    work.assert_delivered()
    folders = {"folder", "folder/sub", "new", "renamed"}
    assert work.results() == {*work.written(), *folders, "given"} - {f"{elsewhere}/near"}
    assert (job_dir / "run/given").read_text() == "the input"


def test_listed_output_that_no_node_wrote_fails_the_job_once(pool, job_dir):
    (job_dir / "never").write_text("older")
    work = Work(
        pool,
        job_dir,
        "produce deep/kept.$N 100",
        nodes=2,
        transfer_output_files="deep/kept.0, deep/kept.1, never, no/folder/, no/file",
        preserve_relative_paths=True,
    )
    said = work.assert_delivered(125).stderr
    assert all(f"no node wrote {name} " in said for name in ("never", "no/folder/", "no/file"))
    assert work.results() == {*work.written(), "deep", "never"}
    assert (job_dir / "never").read_text() == "older"


def test_empty_output_list_returns_only_stdout_and_what_options_name(pool, job_dir):
    script = "produce named.$N 10; touch other.$N; echo said"
    work = Work(
        pool, job_dir, script, "--output-files=named.*", nodes=2, transfer_output_files='""'
    )
    assert work.assert_delivered().stdout == "said\n" * 2
    assert work.results() == {"named.0", "named.1"}


def test_one_output_name_for_all_nodes_holds_all_that_they_printed(pool, job_dir):
    script = """
        produce r.$N 10; echo out $N; echo err $N >&2
        [ $N != 1 ] || produce résumé.txt 10 résumé.txt.node-1
    """
    work = Work(
        pool,
        job_dir,
        script,
        output="résumé.txt",
        error="errors",
        transfer_output_remaps='"r.2 = r.2"',
        **{"+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'},
    )
    work.assert_delivered()
    assert sorted((job_dir / "résumé.txt").read_text().splitlines()) == ["out 0", "out 1", "out 2"]
    assert {"err 0", "err 1", "err 2"} <= set((job_dir / "errors").read_text().splitlines())


@pytest.mark.both_suites
def test_on_exit_or_evict_loses_nothing_and_does_not_loop(pool, job_dir):
    script = "produce r.$N 1000; [ -e $notes/go ] || produce first.$N 1000"
    lines = {"when_to_transfer_output": "ON_EXIT_OR_EVICT"}
    work = Work(pool, job_dir, script, nodes=2, gated=True, **lines)
    work.wait_until_written()
    first = work.written()
    work.job.vacate()
    work.wait_until_written(run=2)
    work.finish()
    work.assert_delivered(runs=2, starts=2)
    assert work.results() == {*first, *(f"{name}.attempt-1" for name in first)}


@pytest.mark.parametrize(
    ("lines", "advice"),
    [
        ({"output_destination": "file:///tmp"}, "`output_destination` cannot be used"),
        ({"transfer_output_remaps": '"r = file:///tmp/r"'}, "sends r to a URL"),
        ({"transfer_output_files": "*.dat"}, "knows no wildcards"),
        ({"submit_flags": ["-spool"], "output": "out", "error": "err"}, "submitted with -spool"),
    ],
)
def test_what_would_lose_output_is_refused_before_the_program_starts(pool, job_dir, lines, advice):
    work = Work(pool, job_dir, "produce r 10", nodes=2, **lines)
    result = work.job.wait()
    assert (result.exit_code, result.starts, work.runs) == (125, 1, 0)
    assert advice in work.log
    assert "Next: " in work.job.attribute("CondorMpiReason")


def test_shared_file_system_is_left_alone_and_other_nodes_still_deliver(make_pool):
    pool = make_pool(shared_filesystem=True, host_config={"ep3": "FILESYSTEM_DOMAIN = apart"})
    script = "produce sub/r.$N 1000; ls -i sub/r.$N >$notes/inode.$N; echo $PWD"
    for transfer in ("NO", "IF_NEEDED"):
        job_dir = pool.workdir()
        (job_dir / "precious").write_text("mine")
        lines = {"should_transfer_files": transfer, "when_to_transfer_output": None}
        work = Work(pool, job_dir, script, "--keep-dir", pool.local_dir(), nodes=2, **lines,
                    requirements='Machine != "ep3"')  # fmt: skip
        assert work.assert_delivered().stdout == f"{job_dir}\n" * 2
        assert work.results() == {*work.written(), "sub", "precious"}
        for node in range(2):
            inode = int((work.notes / f"inode.{node}").read_text().split()[0])
            assert (job_dir / f"sub/r.{node}").stat().st_ino == inode

    job_dir = pool.workdir()
    script = f"""
        produce sub/r.$N 1000; echo $PWD
        if [ $PWD != {job_dir} ]; then produce same 10 same.node-$N
        elif mkdir $notes/first 2>/dev/null; then produce same 10; fi
    """
    work = Work(pool, job_dir, script, should_transfer_files="IF_NEEDED")
    assert work.assert_delivered().stdout.splitlines().count(str(job_dir)) == 2
    assert work.results() == {*work.written(), "sub"}
