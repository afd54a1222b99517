"""Delivery into a job's directory that holds symbolic links."""

import errno
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sandboxes import Sandboxes, contents, write

from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.transfer.commit.job_directory import JobDirectory
from condor_mpi.transfer.local_files import LocalFiles

FOLDERS = ("run", "run/sub", "../far")
LINKS = {
    "latest": "run",
    "deep": "run/sub",
    "here": ".",
    "up": "..",
    "out": "../far",
    "out2": "../far",
    "run/back": "../../far",
    "to-run": "latest/f",
    "to-far": "out/f",
}
NAMES = [
    *(f"{folder}f" for folder in ("", "run/", "latest/", "here/", "up/job/", "here/latest/")),
    *(f"{folder}/f" for folder in ("run/sub", "latest/sub", "deep", "run/new", "latest/new")),
    *(f"{folder}/f" for folder in ("out", "out2", "run/back", "up/far", "out/new", "out2/new")),
    *("to-run", "to-far"),
]


def directory_with_links(root):
    for folder in FOLDERS:
        (root / "job" / folder).mkdir(parents=True)
    for link, target in LINKS.items():
        (root / "job" / link).symlink_to(target)
    return root / "job"


def write_in_turn(folder, names):
    for turn, name in enumerate(names):
        write(folder, **{name: name.encode()})
        os.utime(folder / name, (turn, turn))


@settings(max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(NAMES), min_size=1, max_size=6, unique=True), st.booleans())
def test_each_file_ends_as_a_bare_program_leaves_it_and_no_version_is_lost(names, overwrite):
    with tempfile.TemporaryDirectory() as top:
        bare, ours = Path(top, "bare"), Path(top, "ours")
        write_in_turn(directory_with_links(bare), names)
        directory_with_links(ours)
        job = Sandboxes(ours)
        write_in_turn(job.nodes[0], names)
        job.deliver(overwrite=overwrite)
        for place in ("job", "far"):
            assert contents(bare / place).items() <= contents(ours / place).items()
        kept = [*contents(ours / "job").values(), *contents(ours / "far").values()]
        assert sorted(one for one in kept if isinstance(one, bytes)) == sorted(
            map(str.encode, names)
        )


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("store", "a link to a folder (store)"),
        ("missing/deep/r", "a link to a file in a missing folder (missing/deep/r)"),
        ("r", "r is taken by a loop of links"),
        ("/dev/stdout", "(/proc/self/fd/1)"),
        ("store/locked", "a link to a read-only file (store/locked)"),
    ],
)
def test_a_link_that_cannot_be_written_through_stays_and_affects_no_other_file(
    tmp_path, target, said
):
    job = Sandboxes(tmp_path)
    write(job.job_dir, **{"store/t": b"old", "store/locked": b"old"})
    (job.job_dir / "store/locked").chmod(0o444)
    (job.job_dir / "good").symlink_to("store/t")
    (job.job_dir / "r").symlink_to(target)
    before = contents(job.job_dir)
    write(job.nodes[0], r=b"r", good=b"good")
    job.deliver()
    assert contents(job.job_dir) == {**before, "store/t": b"good", "r.node-0": b"r"}
    assert len(job.warnings) == 1 and said in job.warnings[0]


def test_a_link_may_lead_into_a_folder_that_the_program_makes(tmp_path):
    job = Sandboxes(tmp_path)
    (job.job_dir / "r").symlink_to("new/r")
    write(job.nodes[0], r=b"r", **{"new/other": b"other"})
    job.deliver()
    assert contents(job.job_dir) == {"r": "new/r", "new/r": b"r", "new/other": b"other"}


def test_a_changed_input_keeps_its_name_against_a_later_write_through_a_link(tmp_path):
    write(tmp_path / "job", db=b"base")
    (tmp_path / "job/current").symlink_to("db")
    job = Sandboxes(tmp_path, inputs=["db"])
    write_in_turn(job.nodes[0], ["db", "current"])
    job.deliver()
    assert contents(job.job_dir) == {"db": b"db", "db.node-0": b"current", "current": "db"}


def test_a_path_may_start_with_two_slashes(tmp_path):
    job = Sandboxes(tmp_path)
    entry = Entry("r", f"/{job.job_dir}/r", FILE, 1, 0o644, 0, 0)
    aliases = JobDirectory(job.files, job.paths).survey([entry], (), ()).aliases
    assert aliases == dict.fromkeys(["", f"/{job.job_dir}"], str(job.job_dir))


class ClosedDisk(LocalFiles):
    """`far` is on another disk, where nothing can be made."""

    def stat(self, path):
        found = super().stat(path)
        return found._replace(device=-1) if path.startswith("far/") else found

    def _at(self, path):
        if path.startswith("far/") and path != "far/.":
            raise OSError(errno.EACCES, "Permission denied")
        return super()._at(path)


def test_a_file_for_a_closed_folder_on_another_disk_waits_in_the_run_record(tmp_path):
    job = Sandboxes(tmp_path)
    (job.job_dir / "far").mkdir()
    job.files = ClosedDisk(str(job.job_dir))
    write(job.nodes[0], other=b"other", **{"far/r": b"r"})
    with pytest.raises(PermissionError):
        job.deliver()
    assert contents(job.job_dir) == {"other": b"other"}
    assert contents(job.record / "staged/attempt-1") == {"far/r": b"r"}
