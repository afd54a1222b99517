"""An upload that breaks at any byte goes on from there, and never shows half a file."""

import hashlib
import os
import random
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st
from support.chirp_server import Starter

from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.mover import Upload

FAULTS = st.dictionaries(st.integers(0, 300), st.sampled_from(["full", "cut", "drop"]), max_size=6)


@contextmanager
def node_and_job_dir(sizes):
    """Give files on a node, older ones at home, and pieces so small that faults meet each seam."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(whole_files, "PIECE", 16),
    ):
        node, job_dir = Path(folder, "node"), Path(folder, "home")
        for place in (node, job_dir):
            place.mkdir()
        entries = [Entry(f"f {n}", f"f {n}", FILE, s, 0o666, 1000, 0) for n, s in enumerate(sizes)]
        for entry in entries:
            (node / entry.source).write_bytes(random.Random(entry.name).randbytes(entry.size))
            (job_dir / entry.name).write_bytes(b"older")
        yield node, job_dir, entries


def run(entries, node, starter, before_each_try=lambda: None):
    @contextmanager
    def turn(stop):
        before_each_try()
        yield

    upload = Upload(entries, str(node), [starter.chirp], ".part-", turn)
    upload.stop.wait = lambda seconds: None
    upload.run()
    return upload


@given(st.lists(st.integers(0, 16) | st.integers(0, 120), max_size=8), FAULTS)
def test_files_arrive_whole_wherever_the_upload_breaks(sizes, faults):
    with node_and_job_dir(sizes) as (node, job_dir, entries), Starter(job_dir, faults) as starter:
        wanted = {path.name: path.read_bytes() for path in node.iterdir()}

        def nothing_is_half_written():
            assert all((job_dir / name).read_bytes() in (b"older", wanted[name]) for name in wanted)

        upload = run(entries, node, starter, nothing_is_half_written)
        assert {path.name: path.read_bytes() for path in job_dir.iterdir()} == wanted
        assert {(p.stat().st_mode, p.stat().st_mtime) for p in job_dir.iterdir()} <= {
            (0o100666, 1000)
        }
    assert upload.checksums == {name: hashlib.sha256(wanted[name]).hexdigest() for name in wanted}
    assert (upload.bytes_sent, upload.trouble) == (sum(sizes), "")


@given(FAULTS)
def test_resuming_neither_sends_nor_reads_the_start_again(faults):
    """To read gigabytes again would take so long that the open file went stale, on every try."""
    with (
        node_and_job_dir([320]) as (node, job_dir, entries),
        Starter(job_dir, faults) as starter,
        mock.patch("os.pread", wraps=os.pread) as reads,
    ):
        run(entries, node, starter)
    assert starter.stored == 320
    assert reads.call_count <= 320 // 16 + 2 * len(faults)


def test_file_that_is_gone_or_has_shrunk_is_reported_and_holds_nothing_up():
    with node_and_job_dir([5, 50, 5]) as (node, job_dir, entries), Starter(job_dir) as starter:
        (node / "f 0").unlink()
        os.truncate(node / "f 1", 40)
        upload = run(entries, node, starter)
        assert (list(upload.checksums), upload.unreadable) == (
            ["f 2"],
            "cannot read 'f 1': it has shrunk",
        )
        assert sorted(os.listdir(job_dir)) == ["f 0", "f 1", "f 2"]
        assert (job_dir / "f 1").read_bytes() == b"older"


def test_small_file_costs_five_requests():
    with node_and_job_dir([5] * 20) as (node, job_dir, entries), Starter(job_dir) as starter:
        run([entry._replace(mode=0o600) for entry in entries], node, starter)
    assert starter.commands.count("lstat") < 20
    each = [command for command in starter.commands if command not in ("cookie", "access", "lstat")]
    assert each == ["open", "write", "close", "utime", "rename"] * 20


def test_files_go_to_the_jobs_directory_even_if_the_shadow_stands_elsewhere():
    with node_and_job_dir([5]) as (node, job_dir, entries), Starter(node.parent) as starter:
        starter.chirp.root = str(job_dir)
        starter.chirp.open(".part-probe", "wc").close()
        run(entries, node, starter)
        assert sorted(os.listdir(job_dir)) == [".part-probe", "f 0"]
        assert (job_dir / "f 0").read_bytes() == (node / "f 0").read_bytes()


def test_files_that_cannot_be_written_do_not_hold_up_the_others():
    with node_and_job_dir([5] * 101) as (node, job_dir, entries), Starter(job_dir) as starter:
        for entry in entries[:100]:
            (job_dir / "blocked" / entry.name).mkdir(parents=True)
        blocked = [entry._replace(name=f"blocked/{entry.name}") for entry in entries[:100]]
        neighbour = entries[100]._replace(name="blocked/free")
        upload = Upload([*blocked, entries[100], neighbour], str(node), [starter.chirp], ".part-")
        passes = []

        def pause(seconds):
            passes.append(set(upload.checksums))
            if len(passes) == 40:
                upload.stop.set()

        upload.stop.wait = pause
        upload.run()
    assert (passes[0], passes[-1]) == ({"f 100"}, {"f 100", "blocked/free"})
