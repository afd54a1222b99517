"""What may replace what in the job's directory, and a commit that is killed at any step."""

import errno
import itertools
import os
import stat

import pytest
from support.sandboxes import Sandboxes, contents, write

from condor_mpi.model.files.commit_rules import Committed
from condor_mpi.model.files.manifest import OutputRules
from condor_mpi.model.options import RunOptions
from condor_mpi.transfer import scan, whole_files
from condor_mpi.transfer.commit.job_directory import JobDirectory
from condor_mpi.transfer.local_files import LocalFiles

BEFORE = {"sent": b"sent", "edited": b"sent", "earlier": b"old", "same": b"same", "in/a": b"a"}
INPUTS = ["sent", "edited", "in"]
WRITTEN = {
    **dict.fromkeys(["sent", "edited", "earlier", "new", "in/b", "out/deep/c"], b"new"),
    "same": b"same",
}


def job_with_a_past(root):
    write(root / "job", **BEFORE)
    job = Sandboxes(root, inputs=INPUTS)
    write(job.nodes[0], **WRITTEN)
    (job.nodes[0] / "link").symlink_to("new")
    write(job.job_dir, edited=b"edit")
    return job


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_final_result_replaces_what_was_sent_and_keeps_all_else(tmp_path):
    job = job_with_a_past(tmp_path)
    inode = (job.job_dir / "same").stat().st_ino
    job.deliver()
    assert contents(job.job_dir) == {**BEFORE, **WRITTEN, "link": "new"}
    assert job.replaced == {"edited": b"edit", "earlier": b"old"}
    assert (job.job_dir / "same").stat().st_ino == inode
    assert not (job.record / "staged").exists()
    assert mode(job.record / "replaced") == 0o700
    line = JobDirectory(job.files, job.paths).replaced()
    assert line.startswith("2 older files moved to .condor-mpi/1.0/replaced/: earlier, edited. ")


def test_two_older_files_with_a_name_of_the_greatest_length_are_both_kept(tmp_path):
    name = "語" * 85
    for number in (1, 2):
        write(tmp_path / "job", **{name: b"older %d" % number})
        job = Sandboxes(tmp_path, attempt=number)
        write(job.nodes[0], **{name: b"new"})
        job.deliver()
    assert sorted(job.replaced.values()) == [b"older 1", b"older 2"]


def test_overwrite_keeps_nothing(tmp_path):
    job = job_with_a_past(tmp_path)
    job.deliver(overwrite=True)
    assert (contents(job.job_dir), job.replaced) == ({**BEFORE, **WRITTEN, "link": "new"}, {})


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_unfinished_attempt_replaces_nothing_and_adds_to_no_input(tmp_path, overwrite):
    job = job_with_a_past(tmp_path)
    done = job.deliver(final=False, overwrite=overwrite)
    new = {"new": b"new", "out/deep/c": b"new", "link": "new"}
    assert contents(job.job_dir) == {**BEFORE, "edited": b"edit", **new}
    assert done.waiting == {"sent", "edited", "earlier", "in/b"}
    assert contents(job.record / "staged/attempt-1") == dict.fromkeys(done.waiting, b"new")
    assert mode(job.record / "staged") == 0o700


def test_an_input_folder_is_known_under_any_of_its_names(tmp_path):
    write(tmp_path, **{"elsewhere/a": b"a"})
    job = Sandboxes(tmp_path)
    (job.job_dir / "data").symlink_to("../elsewhere")
    job.inputs = [f"{tmp_path}/elsewhere/"]
    write(job.nodes[0], **{"data/b": b"b"})
    assert job.deliver(final=False).waiting == {"data/b"}


class Killed(BaseException):
    pass


class Failing(LocalFiles):
    """Lives for so many calls. It may lack hard links, or have the record on a disk of its own."""

    def __init__(self, root, calls, lacks):
        super().__init__(root)
        self._calls, self._lacks = calls, lacks

    def _at(self, path):
        self._calls -= 1
        if self._calls < 0:
            raise Killed
        return super()._at(path)

    def _cross(self, old, new):
        if self._lacks == "one disk" and old.startswith(".condor") != new.startswith(".condor"):
            os.lstat(os.path.join(self.root, old))
            raise OSError(errno.EXDEV, "Invalid cross-device link")

    def link(self, existing, path):
        if self._lacks == "links" and os.path.lexists(os.path.join(self.root, existing)):
            raise PermissionError(errno.EPERM, "Operation not permitted")
        self._cross(existing, path)
        super().link(existing, path)

    def rename(self, old, new):
        self._cross(old, new)
        super().rename(old, new)


@pytest.mark.parametrize("lacks", [None, "links", "one disk"])
def test_a_commit_that_is_killed_at_any_step_loses_nothing_and_can_be_finished(tmp_path, lacks):
    for calls in itertools.count():
        (root := tmp_path / str(calls)).mkdir()
        job = job_with_a_past(root)
        (job.job_dir / "earlier").chmod(0o600)
        plan = job.stage()

        def commit(calls, job=job, plan=plan):
            files = Failing(str(job.job_dir), calls, lacks)
            JobDirectory(files, job.paths).commit(plan, Committed())

        try:
            commit(calls)
            break
        except Killed:
            pass
        now = contents(job.job_dir)
        assert {b"edit", b"old"} <= {*now.values(), *job.replaced.values()}
        assert {"sent", "edited", "in/a"} <= now.keys(), "a restart could not be sent its inputs"
        commit(10_000)
        assert contents(job.job_dir) == {**BEFORE, **WRITTEN, "link": "new"}, calls
        assert {b"edit", b"old"} <= set(job.replaced.values())
        assert mode(job.job_dir / "earlier") == 0o600
    assert calls > 50


def test_a_file_that_appears_after_the_names_were_set_is_kept(tmp_path):
    job = Sandboxes(tmp_path)
    write(job.nodes[0], result=b"ours", **{"out/r": b"ours"})
    plan = job.stage()
    write(job.job_dir, result=b"theirs", **{"out/r": b"theirs too"})
    JobDirectory(job.files, job.paths).commit(plan, Committed())
    assert contents(job.job_dir) == {"result": b"ours", "out/r": b"ours"}
    assert job.replaced == {"result": b"theirs", "out/r": b"theirs too"}


def test_modes_links_and_stale_parts_end_up_as_a_program_would_leave_them(tmp_path):
    names = ["private", "locked", "chmodded", "store/target", "store/other", "log.node-1", "input"]
    write(tmp_path / "job", **dict.fromkeys(names, b"old"))
    directory = tmp_path / "job"
    (directory / "private").chmod(0o600)
    (directory / "locked").chmod(0o444)
    for link, target in (("through", "target"), ("renamed-over", "other")):
        (directory / link).symlink_to(f"store/{target}")
    job = Sandboxes(tmp_path, inputs=["chmodded", "renamed-over", "input"])
    [node] = job.nodes
    write(node, **dict.fromkeys(["private", "locked", "through", "temporary", "log"], b"new"))
    (node / "temporary").rename(node / "renamed-over")
    (node / "chmodded").chmod(0o755)
    (node / "input").unlink()
    (node / "input").symlink_to("/no/such/scratch/input")
    job.deliver()
    assert contents(directory) == {
        **dict.fromkeys(
            ["private", "locked.node-0", "store/target", "renamed-over", "log"], b"new"
        ),
        **dict.fromkeys(["locked", "chmodded", "store/other", "input"], b"old"),
        "through": "store/target",
        "input.node-0": "/no/such/scratch/input",
    }
    assert [mode(directory / name) for name in ("private", "chmodded")] == [0o600, 0o755]
    kept = dict.fromkeys(["private", "store/target", "log.node-1"], b"old")
    assert job.replaced == {**kept, "renamed-over": "store/other"}
    assert len(job.warnings) == 2


def test_a_change_that_keeps_size_and_time_counts_but_a_new_hard_link_does_not(tmp_path):
    write(tmp_path / "job", changed=b"old", linked=b"old")
    job = Sandboxes(tmp_path, inputs=["changed", "linked"])
    path = job.nodes[0] / "changed"
    noted = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == noted:
        path.write_bytes(b"new")
        os.utime(path, (1e9, 1e9))
    os.link(job.nodes[0] / "linked", tmp_path / "second name")
    assert [entry.name for entry in job.stage().entries] == ["changed"]


def test_a_path_that_is_too_long_costs_only_itself(tmp_path):
    job = Sandboxes(tmp_path)
    write(job.nodes[0], result=b"fine")
    folder = os.open(job.nodes[0], os.O_RDONLY)
    for _ in range(22):
        os.mkdir("d" * 200, dir_fd=folder)
        folder, above = os.open("d" * 200, os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.close(folder)
    job.deliver()
    assert contents(job.job_dir) == {"result": b"fine"}
    [why] = job.folders[0].left_out
    assert why.endswith("File name too long") and len(why) < 300


def test_beyond_the_most_files_those_near_the_top_still_arrive(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "MOST_FILES", 4)
    job = Sandboxes(tmp_path)
    write(job.nodes[0], zresult=b"", **{f"many/{n}": b"" for n in range(5)})
    entries, _ = job.folders[0].owed(OutputRules(), RunOptions())
    assert [entry.name for entry in entries] == ["many", "zresult", "many/0", "many/1"]
    assert job.folders[0].left_out == ["many/2 and 2 more: a node can deliver 4 files"]


def test_a_deep_tree_is_made_and_removed_without_recursion(tmp_path):
    files, deep = LocalFiles(str(tmp_path)), "/".join("d" * 1500)
    assert whole_files.make_folder(files, deep)
    assert not whole_files.make_folder(files, deep)
    whole_files.remove_tree(files, "d")
    assert not os.listdir(tmp_path)


def test_a_staged_file_that_was_deleted_is_missed_even_in_a_new_folder(tmp_path):
    job = Sandboxes(tmp_path)
    write(job.nodes[0], **{"out/a": b"a", "out/b": b"b"})
    plan = job.stage()
    (job.record / "staged/attempt-1/out/b").unlink()
    with pytest.raises(OSError, match=r"staged copy has gone \(out/b\)"):
        JobDirectory(job.files, job.paths).commit(plan, Committed())


def test_a_file_in_an_input_folder_stays_though_it_is_named_like_a_part(tmp_path):
    write(tmp_path / "job", **{"data/mesh": b"0", "data/mesh.node-1": b"1"})
    job = Sandboxes(tmp_path, inputs=["data"])
    write(job.nodes[0], **{"data/mesh": b"new"})
    job.deliver()
    assert contents(job.job_dir) == {"data/mesh": b"new", "data/mesh.node-1": b"1"}


def test_another_hard_link_to_a_changed_input_is_reported(tmp_path):
    write(tmp_path / "job", f=b"old")
    os.link(tmp_path / "job/f", tmp_path / "job/g")
    job = Sandboxes(tmp_path, inputs=["f"])
    write(job.nodes[0], f=b"new")
    assert job.deliver().notes == ["other hard links to f keep its old bytes."]
