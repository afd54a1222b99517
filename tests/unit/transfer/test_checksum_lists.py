"""The lists by which a later job tells a program's writes from the user's edits."""

import os

import pytest

from condor_mpi.model.files.paths import RECORDS, RecordPaths
from condor_mpi.transfer.commit.checksum_lists import WRITTEN, add, written
from condor_mpi.transfer.local_files import LocalFiles

PATHS = RecordPaths("1.0")


def test_every_accounts_list_is_read_also_after_a_line_that_was_cut_short(tmp_path):
    (tmp_path / PATHS.folder).mkdir(parents=True)
    (tmp_path / RECORDS / f"written.{os.getuid()}").write_text("cut")
    (tmp_path / RECORDS / f"written.{os.getuid() + 1}").write_text("theirs")
    files = LocalFiles(str(tmp_path))
    add(files, PATHS, WRITTEN, ["ours"])
    assert written(files, [""]) == {"cut", "ours", "theirs"}


def test_a_full_disk_is_not_passed_over(tmp_path):
    (tmp_path / PATHS.folder).mkdir(parents=True)
    (tmp_path / RECORDS / f"written.{os.getuid()}").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        add(LocalFiles(str(tmp_path)), PATHS, WRITTEN, ["ours"])


def test_a_job_without_a_record_needs_no_list(tmp_path):
    add(LocalFiles(str(tmp_path)), PATHS, WRITTEN, ["ours"])
    assert os.listdir(tmp_path) == []
