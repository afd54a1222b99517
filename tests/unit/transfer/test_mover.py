"""A transfer that breaks at any byte goes on from there, and never shows half a file."""

import hashlib
import os
import random
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.chirp_server import Starter
from support.sandboxes import contents

from condor_mpi.access.follow.files import _checksum
from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.process import threads
from condor_mpi.transfer import small_files, whole_files
from condor_mpi.transfer.commit import staging
from condor_mpi.transfer.local_files import LocalFile, LocalFiles
from condor_mpi.transfer.mover import Mover, Route

FAULTS = st.dictionaries(st.integers(0, 300), st.sampled_from(["full", "cut", "drop"]), max_size=6)


@contextmanager
def node_and_job_dir(sizes):
    """Give new files and older ones, and pieces so small that faults meet each seam."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(whole_files, "PIECE", 16),
    ):
        node, job_dir = Path(folder, "node"), Path(folder, "job")
        for place in (node, job_dir):
            place.mkdir()
        entries = [Entry(f"f {n}", f"f {n}", FILE, s, 0o666, 1000, 0) for n, s in enumerate(sizes)]
        for entry in entries:
            (node / entry.source).write_bytes(random.Random(entry.name).randbytes(entry.size))
            (job_dir / entry.name).write_bytes(b"older")
        yield node, job_dir, entries


def run(entries, node, starter, before_each_try=lambda: None, download=False, **options):
    @contextmanager
    def turn():
        before_each_try()
        yield

    ends = LocalFiles(str(node)), starter.chirp
    mover = Mover(entries, [Route(*ends[:: -1 if download else 1])], ".part-", turn, **options)
    with mock.patch.object(threads, "sleep"):
        mover.run()
    return mover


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
        mock.patch.object(LocalFile, "read", autospec=True, side_effect=LocalFile.read) as reads,
    ):
        run(entries, node, starter)
    assert starter.stored == 320
    assert reads.call_count <= 320 // 16 + 2 * len(faults)


def test_file_that_is_gone_or_has_shrunk_is_reported_and_holds_nothing_up():
    with node_and_job_dir([5, 50, 5]) as (node, job_dir, entries), Starter(job_dir) as starter:
        (node / "f 0").unlink()
        os.truncate(node / "f 1", 40)
        upload = run(entries, node, starter)
        assert (list(upload.checksums), list(upload.unreadable)) == (["f 2"], ["f 0", "f 1"])
        assert upload.unreadable["f 1"] == "cannot read 'f 1': it has shrunk"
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
        route = Route(LocalFiles(str(node)), starter.chirp)
        upload = Mover([*blocked, entries[100], neighbour], [route], ".part-")
        passes = []

        def pause(seconds):
            passes.append(set(upload.checksums))
            if len(passes) == 40:
                raise threads.Cancelled

        with mock.patch.object(threads, "sleep", pause), pytest.raises(threads.Cancelled):
            upload.run()
        assert not list(job_dir.rglob(".part-*"))
    assert (passes[0], passes[-1]) == ({"f 100"}, {"f 100", "blocked/free"})


@given(st.lists(st.integers(0, 120), max_size=6), FAULTS)
def test_a_download_resumes_too_and_fetches_no_byte_twice(sizes, faults):
    with node_and_job_dir(sizes) as (there, here, entries), Starter(there, faults) as starter:
        mover = run(entries, here, starter, download=True)
        for entry in entries:
            assert (here / entry.name).read_bytes() == (there / entry.name).read_bytes()
        assert len(os.listdir(here)) == len(mover.checksums) == len(entries)
    assert starter.loaded == sum(sizes)


@pytest.mark.parametrize("download", [False, True])
def test_a_file_with_another_checksum_than_listed_replaces_nothing(download):
    with node_and_job_dir([40, 40]) as (source, target, entries):
        true = hashlib.sha256((source / "f 0").read_bytes()).hexdigest()
        local, remote = (target, source) if download else (source, target)
        with Starter(remote) as starter:
            listed = [entry._replace(sha256=true) for entry in entries]
            mover = run(listed, local, starter, download=download)
        assert mover.checksums == {"f 0": true}
        assert mover.unreadable == {"f 1": "cannot read 'f 1': it has changed"}
        assert sorted(os.listdir(target)) == ["f 0", "f 1"]
        assert (target / "f 1").read_bytes() == b"older"


@pytest.mark.parametrize("offset", [5, (2 << 30) + 5, (4 << 30) + 5, 7 << 30])
def test_chirp_can_resume_reading_beyond_its_32_bits(tmp_path, offset):
    with open(tmp_path / "sparse", "wb") as file:
        os.pwrite(file.fileno(), b"here", offset)
    with Starter(tmp_path) as starter:
        file = starter.chirp.open("sparse", "r")
        file.seek(offset)
        assert file.read(10) == b"here"


@pytest.mark.parametrize("changed", [None, "on the node", "in the record"])
def test_a_file_that_is_in_a_checkpoint_is_not_sent_again_unless_it_has_changed(changed):
    with node_and_job_dir([50]) as (node, job_dir, [entry]), Starter(job_dir) as starter:
        saved = entry._replace(name="checkpoint/f")
        saved = saved._replace(sha256=run([saved], node, starter).checksums[saved.name])
        if changed:
            (node / "f 0" if changed == "on the node" else job_dir / saved.name).write_bytes(
                bytes(50)
            )
        for _ in range(2):  # as by two attempts
            mover = run([entry], node, starter, saved=[saved])
        wanted = (node / "f 0").read_bytes()
        assert (job_dir / "f 0").read_bytes() == wanted
        assert sorted(os.listdir(job_dir)) == ["checkpoint", "f 0"]
    assert mover.checksums == {"f 0": hashlib.sha256(wanted).hexdigest()}
    assert starter.stored == (150 if changed else 50)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=8), FAULTS)
def test_files_made_in_a_row_count_only_when_closed_and_a_full_disk_leaves_no_others(sizes, faults):
    faults = dict.fromkeys(faults, "full")
    with node_and_job_dir([]) as (_, job_dir, _), Starter(job_dir, faults) as starter:
        files = [(f"f {n}", 0o666, 1000 + n, bytes([n]) * size) for n, size in enumerate(sizes)]
        made = 0
        with suppress(OSError):
            for _ in starter.chirp.create_each(files):
                made += 1
                assert starter.commands.count("close") >= made
        assert made == len(files) or faults
        assert contents(job_dir) == {path: data for path, _, _, data in files[:made]}
        for path, mode, mtime, _ in files[:made]:
            found = (job_dir / path).stat()
            assert (found.st_mode & 0o777, found.st_mtime) == (mode, mtime)
        assert starter.commands.count("close") == starter.commands.count("open")


def test_a_growing_file_is_sent_as_far_as_it_was_listed():
    with node_and_job_dir([40]) as (source, target, [entry]), Starter(source) as starter:
        listed = (source / "f 0").read_bytes()
        (source / "f 0").write_bytes(listed + b"more")
        sha256 = _checksum(entry._replace(source=str(source / "f 0")))
        run([entry._replace(sha256=sha256)], target, starter, download=True)
        assert (target / "f 0").read_bytes() == listed


@given(st.lists(st.integers(0, 40), max_size=8), FAULTS)
def test_small_files_skip_the_rename_and_half_of_one_never_counts_as_staged(sizes, faults):
    with node_and_job_dir(sizes) as (node, job_dir, entries), Starter(job_dir, faults) as starter:
        entries = [entry._replace(staged=f"staged/{entry.name}", mode=0o600) for entry in entries]
        sent = list(small_files.send(starter.chirp, "", str(node), entries, ".part-", ()))
        assert "rename" not in starter.commands and (faults or len(sent) == len(entries))
        for entry in staging.still_staged(LocalFiles(str(job_dir)), entries):
            assert (job_dir / entry.staged).read_bytes() == (node / entry.source).read_bytes()
        run(entries, node, starter, in_bulk=lambda: sent)
        assert contents(job_dir / "staged") == contents(node)
        assert {(job_dir / entry.staged).stat().st_mtime for entry in entries} <= {1000}
