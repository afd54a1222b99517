"""`recover`, when the user has changed links or folders since the job, or has run it before."""

import errno
import os
import re

import pytest
from support.ended_attempts import attempt, end
from support.sandboxes import Sandboxes, contents, write

from condor_mpi.cli import main
from condor_mpi.model.files.manifest import OutputRules, decode_manifest, encode_manifest
from condor_mpi.transfer import whole_files


@pytest.fixture(autouse=True)
def job_dir(tmp_path, monkeypatch):
    write(tmp_path / "job", state=b"0")
    monkeypatch.chdir(tmp_path / "job")
    return tmp_path / "job"


def unfinished(root, *nodes, number=1, commits=False):
    """An attempt in which each node wrote these files. If it `commits`, new files have arrived."""
    job = Sandboxes(root, len(nodes), job="run-1", attempt=number)
    for folder, files in zip(job.nodes, nodes, strict=True):
        write(folder, **files)
    job.deliver(final=False) if commits else job.stage(final=False)
    end(job, "lost")
    return job


def change_manifest(job, **fields):
    path = job.job_dir / job.paths.manifest(job.attempt)
    entries = decode_manifest(path.read_bytes())
    path.write_bytes(b"".join(encode_manifest(entry._replace(**fields) for entry in entries)))
    return entries


def point(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def staged_through_a_link(root, target, number=1):
    """An attempt whose file `link` waits, while that name is a link to `target`."""
    job = Sandboxes(root, job="run-1", attempt=number)
    point(job.job_dir / "link", target)
    write(job.nodes[0], link=b"attempt %d" % number)
    job.stage(final=False)
    end(job, "lost")
    return job


@pytest.mark.parametrize("before", ["a", "../a"])
@pytest.mark.parametrize("now", ["a", "b", "../a", "../b", None])
def test_recover_writes_where_a_link_leads_now(tmp_path, before, now):
    olds = dict.fromkeys(("a", "b", "job/a", "job/b"), b"old")
    write(tmp_path, **olds)
    job = staged_through_a_link(tmp_path, before)
    point(job.job_dir / "link", now) if now else (job.job_dir / "link").unlink()
    assert main(["recover", "run-1"]) == 0
    assert (job.job_dir / "link").read_bytes() == b"attempt 1"
    assert (job.job_dir / "link").is_symlink() == bool(now)
    changed = [name for name in olds if (tmp_path / name).read_bytes() != b"old"]
    assert changed == ([os.path.normpath(f"job/{now}")] if now else [])
    assert list(job.replaced.values()) == [b"old"] * bool(now)


def test_recover_follows_a_link_that_has_been_made_outside_the_jobs_directory(tmp_path):
    write(tmp_path, a=b"old")
    job = Sandboxes(tmp_path, job="run-1")
    write(job.nodes[0], out=b"new")
    job.stage(final=False, rules=OutputRules(remaps=[("out", "../out")]))
    end(job, "lost")
    point(tmp_path / "out", "a")
    assert main(["recover", "run-1"]) == 0
    assert (tmp_path / "out").is_symlink() and (tmp_path / "a").read_bytes() == b"new"


@pytest.mark.parametrize(
    ("target", "said"),
    [("../away/a", "a link to a file in a missing folder"), ("link", "a loop of links")],
)
def test_a_file_waits_while_its_link_is_broken(tmp_path, capsys, target, said):
    write(tmp_path, **{"disk/a": b"old"})
    job = staged_through_a_link(tmp_path, "../disk/a")
    point(job.job_dir / "link", target)
    assert main(["recover", "run-1"]) == 125
    assert f"link is {said}" in capsys.readouterr().err
    assert (tmp_path / "disk/a").read_bytes() == b"old" and not (tmp_path / "away").exists()
    point(job.job_dir / "link", "../disk/a")
    assert main(["recover", "run-1"]) == 0
    assert (tmp_path / "disk/a").read_bytes() == b"attempt 1"


@pytest.mark.parametrize(
    ("later_name", "a", "b"),
    [("link", b"old", b"later"), ("b", b"old", b"later"), ("a", b"later", b"old")],
)
def test_a_changed_link_leads_no_earlier_file_over_a_later_one(tmp_path, later_name, a, b):
    write(tmp_path / "job", a=b"old", b=b"old")
    job = staged_through_a_link(tmp_path, "a")
    point(job.job_dir / "link", "b")
    attempt(tmp_path, "finished", number=2, **{later_name: b"later"})
    assert main(["recover", "run-1"]) == 0
    assert contents(job.job_dir) == {"state": b"0", "link": "b", "a": a, "b": b}


def test_of_two_attempts_that_wait_behind_a_changed_link_the_later_wins(tmp_path):
    write(tmp_path / "job", a=b"old", b=b"old", c=b"old")
    staged_through_a_link(tmp_path, "a")
    job = staged_through_a_link(tmp_path, "b", number=2)
    point(job.job_dir / "link", "c")
    for _ in range(2):
        assert main(["recover", "run-1"]) == 0
        assert [(job.job_dir / name).read_bytes() for name in "abc"] == [
            b"old", b"old", b"attempt 2",
        ]  # fmt: skip


def test_a_later_result_stays_when_it_has_been_moved_and_linked(tmp_path, job_dir):
    write(job_dir, a=b"old")
    unfinished(tmp_path, {"a": b"attempt 1"})
    attempt(tmp_path, "finished", number=2, link=b"attempt 2")
    (job_dir / "link").rename(job_dir / "moved")
    for link in ("a", "link"):
        point(job_dir / link, "moved")
    assert main(["recover", "run-1"]) == 0
    assert (job_dir / "moved").read_bytes() == b"attempt 2"


@pytest.mark.parametrize("name", ["out", "out.node-0"], ids=["rescued", "read-only"])
def test_a_second_recovery_puts_no_earlier_file_over_a_later_one(tmp_path, job_dir, name):
    write(job_dir, out=b"old")
    unfinished(tmp_path, {"out": b"attempt 1"})
    if name == "out":
        job = unfinished(tmp_path, {}, number=2)
        write(job.record / "rescued/attempt-2/node-1", out=b"attempt 2")
    else:
        unfinished(tmp_path, {"out": b"attempt 2"}, number=2)
        (job_dir / "out").chmod(0o444)
    for _ in range(2):
        assert main(["recover", "run-1"]) == 0
        assert (job_dir / name).read_bytes() == b"attempt 2"


def test_a_later_file_supersedes_all_parts_of_an_earlier_one(tmp_path, job_dir):
    unfinished(tmp_path, {"out": b"zero\n"}, {"out": b"one\n"})
    attempt(tmp_path, "finished", number=2, out=b"later")
    assert main(["recover", "run-1"]) == 0
    assert contents(job_dir) == {"state": b"0", "out": b"later"}


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize("now", ["a", "b", "away/a"])
def test_two_names_of_one_file_keep_what_the_job_gave_them(tmp_path, job_dir, now, commits):
    write(job_dir, a=b"old", b=b"old")
    point(job_dir / "Link", "a")
    job = Sandboxes(tmp_path, job="run-1")
    write(job.nodes[0], a=b"earlier", Link=b"later")
    os.utime(job.nodes[0] / "a", (9, 9))
    job.deliver(final=False) if commits else job.stage(final=False)
    end(job, "lost")
    point(job_dir / "Link", now)
    assert main(["recover", "run-1"]) == 0
    found = contents(job_dir)
    assert (found["a"], found["a.node-0"], found["b"]) == (b"later", b"earlier", b"old")


def test_separate_files_of_several_nodes_follow_a_link_together(tmp_path, job_dir, capsys):
    write(job_dir, a=b"old", b=b"old")
    point(job_dir / "link", "a")
    unfinished(tmp_path, {"link": b"zero\n"}, {"link": b"one\n"})
    point(job_dir / "link", "b")
    assert main(["recover", "run-1"]) == 0
    found = contents(job_dir)
    assert (found["a"], found["b"], found["b.node-1"]) == (b"old", b"zero\n", b"one\n")
    assert "a arrives as b, a.node-1 arrives as b.node-1" in capsys.readouterr().err


def test_the_first_nodes_file_follows_its_link_although_another_has_arrived(tmp_path, job_dir):
    write(job_dir, a=b"old")
    point(job_dir / "link", "a")
    unfinished(tmp_path, {"link": b"zero\n"}, {"link": b"one\n"}, commits=True)
    (job_dir / "a").rename(job_dir / "b")
    point(job_dir / "link", "b")
    assert main(["recover", "run-1"]) == 0
    assert contents(job_dir) == {"state": b"0", "link": "b", "b": b"zero\n", "a.node-1": b"one\n"}


def test_a_nodes_file_stays_beside_another_nodes_that_has_arrived(tmp_path, job_dir):
    write(job_dir, b=b"old", **{"a.node-1": b"an earlier job's"})
    point(job_dir / "link", "a")
    unfinished(tmp_path, {"link": b"zero\n"}, {"link": b"one\n"}, commits=True)
    point(job_dir / "link", "b")
    assert main(["recover", "run-1"]) == 0
    found = contents(job_dir)
    assert (found["a"], found["a.node-1"], found["b"]) == (b"zero\n", b"one\n", b"old")


def test_a_changed_link_leads_no_file_over_another_of_its_attempt(tmp_path, job_dir):
    write(job_dir, a=b"old")
    point(job_dir / "link", "a")
    unfinished(tmp_path, {"link": b"by link", "b": b"by name"}, commits=True)
    point(job_dir / "link", "b")
    assert main(["recover", "run-1"]) == 0
    found = contents(job_dir)
    assert (found["b"], found["b.node-0"]) == (b"by name", b"by link")


def test_a_rescued_file_goes_through_its_link(tmp_path, job_dir):
    write(job_dir, a=b"much older")
    point(job_dir / "link", "a")
    job = unfinished(tmp_path, {}, {"link": b"new"})
    [listed] = change_manifest(job, arrived=False)
    (job_dir / listed.staged).unlink()
    write(job.record / "rescued/attempt-1/node-1", link=b"new")
    for _ in range(2):
        assert main(["recover", "run-1"]) == 0
        assert contents(job_dir) == {"state": b"0", "link": "a", "a": b"new"}


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_file_is_not_carried_off_with_its_links_former_folder(tmp_path, job_dir, is_broken):
    write(job_dir, **{"data/out": b"old"})
    point(job_dir / "out", "data/out")
    unfinished(tmp_path, {"out": b"new", "data/log": b"log"})
    (job_dir / "data").rename(job_dir / "before")
    if is_broken:
        point(job_dir / "out", "away/out")
        assert main(["recover", "run-1"]) == 125
    (job_dir / "out").unlink()
    assert main(["recover", "run-1"]) == 0
    wanted = {"state": b"0", "before/out": b"old", "data/log": b"log", "out": b"new"}
    assert contents(job_dir) == wanted


def test_a_file_that_was_staged_on_a_disk_which_is_away_is_not_forgotten(tmp_path, job_dir, capsys):
    write(tmp_path, **{"disk/a": b"old"})
    job = staged_through_a_link(tmp_path, "../disk/a")
    [listed] = change_manifest(job, staged=str(beside := tmp_path / "disk/.staged-run-1-1-0"))
    (job_dir / listed.staged).rename(beside)
    (tmp_path / "disk").rename(tmp_path / "away")
    assert main(["recover", "run-1"]) == 125
    assert str(beside) in capsys.readouterr().err
    assert main(["clean"]) == 0
    (tmp_path / "away").rename(tmp_path / "disk")
    assert main(["recover", "run-1"]) == 0
    assert contents(tmp_path / "disk") == {"a": b"attempt 1"}
    (tmp_path / "disk").rename(tmp_path / "away")
    assert main(["recover", "run-1"]) == 0


@pytest.mark.parametrize("has_earlier", [False, True])
def test_a_full_disk_stops_recover_only_if_an_earlier_file_could_come_back(
    tmp_path, job_dir, monkeypatch, has_earlier
):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    if has_earlier:
        unfinished(tmp_path, {"out": b"attempt 1"})
    unfinished(tmp_path, {"out": b"attempt 2"}, number=2)
    with monkeypatch.context() as patch:
        patch.setattr(whole_files, "replace_file", full)
        assert main(["recover", "run-1"]) == 125 * has_earlier
    assert (job_dir / "out").exists() != has_earlier
    assert main(["recover", "run-1"]) == 0
    assert (job_dir / "out").read_bytes() == b"attempt 2"


def test_recover_names_the_files_that_it_skips(tmp_path, job_dir, capsys):
    write(job_dir, keep=b"old")
    unfinished(tmp_path, {"keep": b"attempt 1"})
    attempt(tmp_path, "finished", number=2, latest=b"attempt 2")
    point(job_dir / "latest", "keep")
    assert main(["recover", "run-1"]) == 0
    assert re.search(r"not taken from attempt 1, .*: keep\.", capsys.readouterr().err)
