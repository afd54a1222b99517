"""Packed entries, archives, and both ends of a call to the companion."""

import hashlib
import os
import threading
from operator import attrgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import wait_until
from support.sandboxes import contents, write

from condor_mpi.access.companion.inbox import Inbox
from condor_mpi.model.files import entries as packing
from condor_mpi.model.files.commit_rules import Committed, Plan
from condor_mpi.model.files.manifest import FILE, LINK, Entry
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.protocol import codec, requests
from condor_mpi.transfer import small_files
from condor_mpi.transfer.commit.job_directory import JobDirectory
from condor_mpi.transfer.companion import client
from condor_mpi.transfer.companion.directory import CompanionDirectory
from condor_mpi.transfer.local_files import LocalFiles
from condor_mpi.transfer.mover import Mover, Route
from condor_mpi.transfer.scan import Folder

NAMES = st.binary(min_size=1, max_size=6).map(os.fsdecode)
ENTRIES = st.builds(
    lambda name, size, node: Entry(name, name, FILE, size, 0o644, 7, node),
    NAMES,
    st.integers(0, 1 << 50),
    st.integers(0, 3),
)
FILES = {f"folder {n % 3}/é{n}": b"%d" % n * n for n in range(2 * client.FEWEST_FILES)}


@given(st.lists(ENTRIES, max_size=30))
def test_packed_entries_behave_like_a_list(entries):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "LONGEST_PLAIN", 5)
        patch.setattr(packing, "_IN_A_BLOCK", 3)
        packed, key = packing.gather(entries), attrgetter("size")
        assert isinstance(packed, packing.PackedEntries) == (len(entries) > 5)
        assert [packed[n] for n in reversed(range(len(packed)))] == entries[::-1]
        assert list(packing.in_order(packed, key)) == sorted(entries, key=key)
        assert {node: list(share) for node, share in packing.by_node(packed).items()} == {
            entry.node: [e for e in entries if e.node == entry.node] for entry in entries
        }
        sent = codec.take(bytearray(codec.encode(requests.Upload(packed)))).entries
        assert [entry._replace(holes=tuple(entry.holes)) for entry in sent] == entries


@pytest.fixture(params=[1000, 20], ids=["one archive", "several"])
def inbox(tmp_path, monkeypatch, request):
    monkeypatch.setattr(small_files, "_MOST_MEMBERS", request.param)
    write(tmp_path, **{f"inbox/{client.SERVING}": b""})
    write(tmp_path / "node", **FILES)
    (tmp_path / "job").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def served(inbox):
    done, attendant = threading.Event(), Inbox(inbox)

    def serve():
        while attendant.attend() | (not done.wait(0.001)):
            pass

    (thread := threading.Thread(target=serve)).start()
    yield inbox
    done.set()
    thread.join()


def upload(inbox, change=lambda: None):
    """Returns the mover, and how many entries the companion took off it."""
    node, job = inbox.with_name("node"), LocalFiles(str(inbox.with_name("job")))
    entries, taken = list(Folder(str(node), 0, (), disposable=False).named(".", "")), []
    change()

    def in_bulk():
        taken.extend(small_files.send(job, str(inbox), str(node), entries, ".p", ()))
        return taken

    mover = Mover(entries, [Route(LocalFiles(str(node)), job)], ".p", in_bulk=in_bulk)
    mover.run(patient=False)
    return mover, len(taken)


def test_an_archive_keeps_bytes_modes_and_times(served, tmp_path):
    (tmp_path / "node/folder 1/é1").chmod(0o400)
    os.utime(tmp_path / "node/folder 1/é1", (5, 5))
    mover, taken = upload(served)
    assert (contents(tmp_path / "job"), taken) == (FILES, len(FILES) + 3)
    found = (tmp_path / "job/folder 1/é1").stat()
    assert (found.st_mode & 0o777, found.st_mtime) == (0o400, 5)
    assert all(mover.checksums[n] == hashlib.sha256(FILES[n]).hexdigest() for n in FILES)
    wait_until(lambda: os.listdir(served) == [client.SERVING])


def test_a_file_that_has_shrunk_is_left_to_the_mover_which_names_it(served, tmp_path):
    mover, taken = upload(served, lambda: os.truncate(tmp_path / "node/folder 0/é9", 1))
    assert (list(mover.unreadable), taken) == (["folder 0/é9"], len(FILES) + 2)


def test_what_a_companion_leaves_halfway_is_finished_by_the_mover(served, tmp_path, monkeypatch):
    write_one, room = small_files.create_file, iter(range(10))

    def until_full(*arguments):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")
        write_one(*arguments)

    monkeypatch.setattr(small_files, "create_file", until_full)
    assert 10 <= upload(served)[1] <= 13
    assert contents(tmp_path / "job") == FILES


def test_a_request_that_nobody_claims_is_taken_back(inbox, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_TO_CLAIM", 0)
    assert upload(inbox)[1] == 0
    assert (contents(tmp_path / "job"), os.listdir(inbox)) == (FILES, [client.SERVING])


def test_an_upload_that_is_given_up_leaves_no_request(served, tmp_path):
    node, job = str(tmp_path / "node"), LocalFiles(str(tmp_path / "job"))
    entries = list(Folder(node, 0, (), disposable=False).named(".", ""))
    next(sending := small_files.send(job, str(served), node, entries, ".p", ()))
    sending.close()
    wait_until(lambda: os.listdir(served) == [client.SERVING])


@pytest.mark.parametrize(
    ("at_home", "extra", "blocked", "dangling"),
    [
        ({}, [], {}, set()),
        ({"folder 1": b"a file"}, [], {"folder 1": "a file"}, set()),
        ({"folder 1/é1/inner": b""}, [], {"folder 1/é1": "a folder"}, set()),
        ({}, [Entry("folder 1/l", "folder 1/l", LINK, 0, 0, 0, 0, target="x")], {}, {"folder 1/l"}),
    ],
)
def test_a_survey_of_many_files_finds_what_is_in_the_way(
    served, tmp_path, at_home, extra, blocked, dangling
):
    write(tmp_path / "job", **at_home)
    entries = [*Folder(str(tmp_path / "node"), 0, (), disposable=False).named(".", ""), *extra]
    job = LocalFiles(str(tmp_path / "job"))
    directory = CompanionDirectory(job, RecordPaths("1"), (), client.Companion(job, str(served)))
    assert directory.survey(entries, (), ()) == (blocked, {}, dangling, "", {})


@pytest.mark.parametrize(("own_since", "stays"), [(float("inf"), False), (0, True)])
def test_a_commit_by_the_companion_follows_the_whole_plan(
    served, tmp_path, monkeypatch, own_since, stays
):
    write(tmp_path / "job", **{"folder 1/é1.node-1": b"older"})
    write(tmp_path / "job/.condor-mpi/1/staged/attempt-1", **FILES)
    found = Folder(str(tmp_path / "node"), 0, (), disposable=False).named(".", "")
    entries = [e._replace(staged=f".condor-mpi/1/staged/attempt-1/{e.name}") for e in found]
    job = LocalFiles(str(tmp_path / "job"))
    directory = CompanionDirectory(job, RecordPaths("1"), (), client.Companion(job, str(served)))
    directory.own_since = own_since
    monkeypatch.delattr(JobDirectory, "commit")  # the way without a companion
    directory.commit(Plan(1, entries, final=True), Committed())
    assert contents(tmp_path / "job") == FILES | ({"folder 1/é1.node-1": b"older"} if stays else {})
