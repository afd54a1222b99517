"""What comes home when nothing goes wrong."""

import json
import os
import stat

import pytest
from support.jobs import events
from support.jobs.work import Work, sha256

EVERY_KIND = r"""
produce top.$N 100000
produce a/b/c/deep.$N 5000000
produce empty.$N 0
produce same 100 same$([ $N = 0 ] || echo .node-$N)
echo identical >identical
touch "$TMPDIR/temporary"
if [ $N = 1 ]; then
    for name in 'a b' "it's" '"q"' -dash a:b remote:c 'back\slash' 'end\' $'c\rr' $'end\r' \
        $'t\tab' ' lead' 'trail ' $'caf\xe9' é .dot '%s%n' '$(x)' '*' $'odd \xff:dir/x'; do
        produce "$name" 10
    done
    produce $'new\nline' 10 new%0Aline
    produce $(printf 'n%.0s' {1..255}) 10
    produce changed 9
    produce given/added 9
    produce private 10; chmod 400 private
    produce open 10; chmod 777 open
    produce old 10; touch -d @1000000000 old
    produce locked/inside 10; touch -d @1100000000 locked; chmod 550 locked
    mkdir hollow
    ln -s a/b relative; ln -s "$PWD/top.1" absolute; ln -s /no/where dangling
    mkfifo pipe
fi
"""


@pytest.mark.parametrize(("policy", "code"), [(None, 0), ('"WAIT_FOR_ALL"', 3)])
def test_every_kind_of_file_comes_home_from_every_node(pool, job_dir, policy, code):
    (job_dir / "given").mkdir()
    inputs = ["unchanged", "changed", "given/unchanged"]
    for name in inputs:
        (job_dir / name).write_text("the input")
    work = Work(
        pool,
        job_dir,
        f"{EVERY_KIND}\ncode={code}",
        gated=True,
        inputs=["unchanged", "changed", "given"],
        **{"+ParallelShutdownPolicy": policy},
    )
    work.wait_until_written()
    for name in inputs[::2]:
        (job_dir / name).write_text("edited meanwhile")
    work.finish()
    result = work.assert_delivered(code)

    folders = {"a", "a/b", "a/b/c", "given", "hollow", "locked", "odd \udcff:dir"}
    links = {"relative": "a/b", "absolute": "top.1", "dangling": "/no/where"}
    assert work.results() == {*work.written(), *folders, *links, *inputs, "identical"}
    assert {name: os.readlink(job_dir / name) for name in links} == links
    assert {(job_dir / name).read_text() for name in inputs[::2]} == {"edited meanwhile"}
    modes = {"private": 0o400, "open": 0o777, "locked": 0o550}
    assert {name: stat.S_IMODE((job_dir / name).stat().st_mode) for name in modes} == modes
    assert [(job_dir / name).stat().st_mtime for name in ("old", "locked")] == [1e9, 1.1e9]
    assert r"'new\nline' arrives as new%0Aline" in result.stderr
    assert "node 2's arrives as same.node-2" in result.stderr

    manifest = json.loads((work.record / "attempt-1.manifest.json").read_text())
    files = {e["name"]: e["sha256"] for e in manifest["entries"] if e["kind"] == "file"}
    assert files == {**work.written(), "identical": sha256(job_dir / "identical")}
    assert [(e["format"], e["exit_code"]) for e in work.recorded("outcome")] == [(1, code)]
    assert {e["host"] for e in work.recorded("joined")} == set(pool.execute_hosts)
    for end in work.job.events(events.NODE_TERMINATED):
        assert int(end.find(r"(\d+) +- +Run Bytes Sent")) < 100000, "HTCondor sent files again"


def test_patterns_narrow_the_output_and_a_missing_name_follows_the_programs_error(pool, job_dir):
    script = """
        produce a/result.$N.dat 100; produce plots/p.$N 100; produce tmp/asked.$N 100
        touch scratch.$N tmp/other.$N a/big.$N.dat plots/big.$N.dat
        [ $N != 2 ] || code=7
    """
    wanted = [
        f"--output-files={glob}" for glob in ("*.dat", "plots", "tmp/ask*", "absent.txt", "*.none")
    ]
    work = Work(pool, job_dir, script, *wanted, "--exclude", "big.*", gated=True)
    work.wait_until_written()
    work.finish()
    said = work.assert_delivered(7).stderr
    assert work.results() == {*work.written(), "a", "plots", "tmp"}
    assert said.index("exited with code 7") < said.index("no node wrote absent.txt")
    assert "nothing matches --output-files *.none" in said


def test_two_jobs_share_a_directory_and_nodes_take_turns(pool, job_dir):
    works = [
        Work(
            pool,
            job_dir,
            f"produce results/{name}.$N 3000000; head -c 3000000 <(yes {name}) >both",
            "--max-uploads=1",
            gated=True,
            output=f"out.{name}.$(Node)",
        )
        for name in "ab"
    ]
    for step in (Work.wait_until_written, Work.finish, lambda work: work.job.wait()):
        for work in works:
            step(work)
    for work in works:
        work.assert_delivered()
        turns = [(e["time"] - e["began"], e["time"]) for e in work.recorded("uploaded")]
        middles = [(start + end) / 2 for start, end in turns]
        assert [sum(start <= at <= end for start, end in turns) for at in middles] == [1, 1, 1]
    assert (job_dir / "both").read_text() in ("a\n" * 1500000, "b\n" * 1500000)
