"""Node 0's run record, written through chirp."""

from types import SimpleNamespace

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
