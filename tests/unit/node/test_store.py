"""Node 0's run record, written through chirp."""

import errno
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from support.chirp_server import Starter

from condor_mpi.model.files.lines import decode_lines
from condor_mpi.model.files.paths import RecordPaths, SpoolPaths
from condor_mpi.node.head import store


def test_a_long_jobs_usage_is_saved_without_opening_a_file(tmp_path):
    with Starter(tmp_path) as starter:
        site = SimpleNamespace(job_dir=starter.chirp, job="1.0", spool=SpoolPaths("spool"))
        store._open_ahead(site, 1)
        record = store.Store(site, 1, str(tmp_path), lambda: None)
        opened = starter.commands.count("open")
        for size in (3000, 2000, 100, 10):
            record.save_usage({"nodes": "x" * size})
    data = (tmp_path / RecordPaths("1.0").usage(1)).read_bytes()
    assert [len(line["nodes"]) for line in decode_lines(data)] == [100, 10]
    assert len(data.strip().splitlines()) == 2
    assert starter.commands.count("open") == opened


@pytest.mark.parametrize("is_known", [False, True])
def test_a_group_ends_with_a_short_record_only_if_the_full_disk_was_reported(tmp_path, is_known):
    """Node 0 may have to print its stderr again from there."""
    ends = []
    site = SimpleNamespace(job_dir=None, job="1.0", check_streams=list, end_group=ends.append)
    record = store.Store(site, 1, str(tmp_path), lambda: None)
    record.journal.append(record.streams["stderr"], b"last words")
    if not is_known:
        record.check_room()
    record.journal.error = OSError(errno.ENOSPC, "full")
    with nullcontext() if is_known else pytest.raises(OSError, match="full"):
        record.end_group(0)
    assert len(ends) == is_known
