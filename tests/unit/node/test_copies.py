"""A node notices what its ranks do to its copies of the job's files, at a bounded cost."""

import contextlib
import os
import subprocess
from types import SimpleNamespace

import pytest
from support.loops import turn_until
from support.sandboxes import contents, write

from condor_mpi.batch.site import Ignored, Site
from condor_mpi.model import copies
from condor_mpi.model.copies import MOST_WATCHED, START_SIZE, Deed
from condor_mpi.model.recent import Recent
from condor_mpi.mpi import mpi_io
from condor_mpi.node.loop import Loop
from condor_mpi.node.ranks.copies.directory import Directory
from condor_mpi.node.ranks.copies.holds import Holds
from condor_mpi.node.ranks.copies.watch import CopyWatch
from condor_mpi.process import inotify, procfs
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.early_clash import starts_clash
from condor_mpi.transfer.scan import Folder


@pytest.fixture(autouse=True)
def _close_descriptors(monkeypatch):
    """A node keeps them until it exits, and an account may have only a few."""
    make = inotify.Inotify.__init__

    def made(self, root):
        make(self, root)
        stack.callback(os.close, self.descriptor)

    monkeypatch.setattr(inotify.Inotify, "__init__", made)
    with contextlib.ExitStack() as stack:
        yield


def site_in(folder, **facts):
    site = Site()
    vars(site).update(workdir=str(folder), node=1, in_place=False, **facts)
    return site


def directory_in(folder, uses_mpi_io=True, **facts):
    directory = Directory(site_in(folder, **facts), Folder(str(folder), 1, (), True))
    directory.set_in_use(True)
    if uses_mpi_io:
        directory.watch_closely()
    return directory


def news(directory):
    return [deed[:2] for deed in directory.news()]


def test_without_mpi_io_only_a_changed_input_is_news_and_nothing_is_touched(tmp_path):
    write(tmp_path, changed=b"old", other=b"old")
    directory = directory_in(tmp_path, uses_mpi_io=False)
    write(tmp_path, changed=b"new", made=b"new")
    assert news(directory) == [(copies.WROTE_WHOLE, "changed")]
    directory.take_in([Deed(copies.WROTE_WHOLE, "theirs", 0), Deed(copies.EMPTIED, "other", 0)])
    assert contents(tmp_path) == {"changed": b"new", "made": b"new", "other": b"old"}


def test_what_the_site_ignores_by_name_or_by_rule_is_no_news(tmp_path):
    write(tmp_path, _ruled_input=b"old")
    ignored = Ignored(["listed"], lambda path: path.startswith("_ruled"))
    directory = directory_in(tmp_path, ignored=ignored)
    names = "listed", "_ruled_input", "_ruled_new", "_ruled_folder/file", "output"
    write(tmp_path, **dict.fromkeys(names, b"new"))
    assert news(directory) == [(copies.WROTE_WHOLE, "output")]


def test_only_a_read_after_another_nodes_change_is_stale(tmp_path):
    write(tmp_path, given=b"old")
    directory = directory_in(tmp_path)
    (tmp_path / "given").read_bytes()
    directory.take_in([Deed(copies.WROTE_PART, "given", 2)])
    assert directory.news() == []
    (tmp_path / "given").read_bytes()
    assert directory.news() == [Deed(copies.READ_STALE, "given", 1, writer=2)]


def test_a_stand_in_shows_a_read_and_stays_only_if_it_was_written(tmp_path):
    directory = directory_in(tmp_path)
    directory.take_in([Deed(copies.WROTE_WHOLE, path, 0) for path in ("a/read", "written")])
    directory.news()
    (tmp_path / "a/read").read_bytes()
    with open(tmp_path / "written", "r+b") as file:
        file.write(b"part")
    assert news(directory) == [(copies.WROTE_PART, "written"), (copies.READ_STALE, "a/read")]
    directory.set_in_use(False)
    assert (os.listdir(tmp_path), directory.changes.joined) == (["written"], {"written"})


def test_many_files_make_only_so_much_news_and_so_many_stand_ins(tmp_path):
    names = [str(number) for number in range(MOST_WATCHED + 200)]
    write(tmp_path, **{"writer/input": b"old", "reader/input": b"old"})
    writer, reader = directory_in(tmp_path / "writer"), directory_in(tmp_path / "reader")
    with open(tmp_path / "writer/input", "ab") as file:
        file.write(b"more")
    write(tmp_path / "writer", **dict.fromkeys(names, b"new"))
    assert [path for _, path in news(writer)] == ["input", *names[200:]]
    assert writer.missed
    reader.take_in([Deed(copies.WROTE_WHOLE, name, 0) for name in names])
    assert set(os.listdir(tmp_path / "reader")) == {"input", *names[200:]}


def test_a_rank_is_not_continued_past_an_event_that_the_other_nodes_have_not_heard_of(tmp_path):
    def go_on(group, is_due):
        states.extend(procfs.status(group)[:1])
        if group and not (tmp_path / "job/new").exists():
            (tmp_path / "job/new").mkdir()  # at the very last moment
        if group and is_due():
            heard.append([deed[:2] for message in sent for deed in message.deeds])
        yield from ()

    def send(message):
        sent.append(message)
        loop.tasks.start(watch.perform(requests.NewsPassedOn(message.number)))

    def run():
        yield from watch.begin(SimpleNamespace(family="MPICH", route_mpi_io=True, merged=()))
        yield from watch.perform(requests.WatchMpiIo())
        watch.hold(rank.pid)
        yield from loop.tasks.until(lambda: False, 0.6)  # so that it looks at the running rank
        (tmp_path / "job/input").write_text("stops the rank")

    write(tmp_path, **{"job/input": b"", "hints/hints": b""})
    scratch = SimpleNamespace(hints_folders=lambda: [str(tmp_path / "hints")])
    node = SimpleNamespace(site=site_in(tmp_path / "job"), scratch=scratch)
    loop, sent, heard, states = Loop(), [], [], []
    with subprocess.Popen(["sleep", "100"], start_new_session=True) as rank:
        try:
            watch = CopyWatch(loop, node, Folder(node.site.workdir, 1, (), True), send, go_on)
            loop.tasks.start(run())
            turn_until(loop, lambda: heard)
        finally:
            rank.kill()
    assert heard[0][-1] == (copies.MADE_FOLDER, "new")
    assert b"S" not in states, "a rank that was not held has been continued"


def test_a_launch_with_mpi_io_ends_only_once_the_others_have_heard_its_last_news(tmp_path):
    def send(message):
        sent.append(message.number)

    def run():
        yield from watch.begin(SimpleNamespace(family="MPICH", route_mpi_io=True, merged=()))
        yield from watch.perform(requests.WatchMpiIo())
        write(tmp_path, **{"job/new": b"data"})
        yield from watch.end(last=True)
        order.append("ended")

    def head():
        yield lambda: sent
        yield from loop.tasks.until(lambda: order, 0.5)
        order.append("heard")
        while "ended" not in order:
            yield from watch.perform(requests.NewsPassedOn(sent[-1]))
            yield from loop.tasks.until(lambda: "ended" in order, 0.05)

    write(tmp_path, **{"job/input": b"", "hints/hints": b""})
    scratch = SimpleNamespace(hints_folders=lambda: [str(tmp_path / "hints")])
    node = SimpleNamespace(site=site_in(tmp_path / "job"), scratch=scratch)
    loop, sent, order = Loop(), [], []
    watch = CopyWatch(loop, node, Folder(node.site.workdir, 1, (), True), send, lambda *_: iter(()))
    loop.tasks.start(run())
    loop.tasks.start(head())
    turn_until(loop, lambda: len(order) == 2)
    assert order == ["heard", "ended"]


def test_a_recent_table_drops_what_was_set_longest_ago():
    dropped = []
    table = Recent(2, dropped.append)
    for key in "abac":
        table[key] = None
    assert (list(table), dropped) == (["a", "c"], ["b"])


@pytest.mark.parametrize(
    ("first", "second", "clash"),
    [
        (b"\1\2\0\0", b"\0\0\3\4", False),
        (b"\1" * START_SIZE, bytes(START_SIZE), False),
        (b"\1\2", bytes(2), False),
        (b"\1\2", b"\1\3", True),
        (b"log 0\n", b"log 1\n", False),
    ],
    ids=["side by side", "a slab further on", "only its size set", "one place", "logs"],
)
def test_parts_clash_early_if_they_differ_in_one_place_and_are_no_logs(first, second, clash):
    starts = requests.FileStart(first, joined=False), requests.FileStart(second, joined=True)
    assert starts_clash(starts) == clash


def test_the_users_settings_win_over_ours(tmp_path):
    write(tmp_path, mine=b"cb_nodes 4\n")
    chosen = {"ROMIO_HINTS": "mine", "I_MPI_EXTRA_FILESYSTEM": "off"}
    found = mpi_io.with_settings(chosen, str(tmp_path), str(tmp_path))
    assert (tmp_path / found["ROMIO_HINTS"]).read_bytes() == b"cb_nodes 4\n"
    assert found["I_MPI_EXTRA_FILESYSTEM"] == "off"


def test_the_files_that_an_mpi_leaves_name_the_programs_file():
    assert mpi_io.file_of_shared_pointer("out/.a.dat.shfp.123.45") == "out/a.dat"
    assert mpi_io.file_opened_by_ompio("out/a.dat.locktest.3") == ("out/a.dat", 3)
    assert not mpi_io.file_of_shared_pointer("a.shfp.1")
    assert not mpi_io.file_opened_by_ompio("a.locktest.txt")


@pytest.mark.parametrize(
    ("content", "calls"),
    [(b"\x7fELF MPI_File_open", True), (b"\x7fELF MPI_Init", False), (b"# MPI_File_open", False)],
)
def test_only_a_compiled_program_is_known_to_call_mpi_io(tmp_path, content, calls):
    write(tmp_path, program=content)
    assert mpi_io.is_called_by(str(tmp_path / "program")) == calls


def test_a_read_counts_as_stale_only_if_no_write_follows_it(tmp_path):
    write(tmp_path, shared=b"own part")
    directory = directory_in(tmp_path, uses_mpi_io=False)
    directory.follow_shared(())
    directory.take_in([Deed(copies.WROTE_SHARED, "shared", 2)])
    for writes in True, False:
        with open(tmp_path / "shared", "r+b", buffering=0) as file:
            file.read(1)
            seen = news(directory)
            file.write(b"!" * writes)
        assert ((copies.READ_STALE, "shared") in [*seen, *news(directory)]) != writes


@pytest.mark.parametrize("writes", [True, False])
@pytest.mark.parametrize("first_closes", ["between", "afterwards"])
def test_that_holds_while_another_rank_here_writes_the_file(tmp_path, writes, first_closes):
    write(tmp_path, shared=b"own part")
    directory, path = directory_in(tmp_path, uses_mpi_io=False), tmp_path / "shared"
    directory.follow_shared(())
    directory.take_in([Deed(copies.WROTE_SHARED, "shared", 2)])
    with open(path, "r+b", buffering=0) as first, open(path, "r+b", buffering=0) as second:
        first.write(b"!")
        os.utime(path, (1, 1))
        seen = news(directory)
        second.read(1)
        if first_closes == "between":
            first.close()
            seen += news(directory)
        second.write(b"!" * writes)
    assert ((copies.READ_STALE, "shared") in [*seen, *news(directory)]) != writes


def test_a_file_that_was_renamed_with_no_hold_cannot_turn_out_to_be_shared(tmp_path):
    directory = directory_in(tmp_path, uses_mpi_io=False)
    directory.follow_shared(())
    write(tmp_path, new=b"own part")
    (tmp_path / "new").rename(tmp_path / "done")
    replies = directory.take_in([Deed(copies.WROTE_SHARED, "new", 2)])
    assert replies == [Deed(copies.USED_PART, "new", 1, writer=2)]


def test_a_shared_file_that_is_made_just_after_a_failed_watch_is_watched(tmp_path):
    """Or its rename would cause no event of its own, and could not be followed."""
    write(tmp_path, shared=b"own part")
    directory, written = directory_in(tmp_path, uses_mpi_io=False), copies.WROTE_SHARED
    directory.follow_shared(())
    directory.take_in([Deed(written, "shared", 2)])
    (tmp_path / "shared").unlink()
    news(directory)
    notices = directory.shared.notices

    def watch(path, events):
        del notices.watch
        notices.watch(path, events)
        write(tmp_path, shared=b"")

    notices.watch = watch
    directory.take_in([Deed(written, "shared", 2)])
    news(directory)
    assert notices.has("shared")


def test_a_rename_among_the_sites_own_files_is_no_news(tmp_path):
    directory = directory_in(tmp_path, uses_mpi_io=False, ignored=Ignored([".update.ad"]))
    directory.follow_shared(())
    for name in ".update.ad", "result":
        write(tmp_path, **{f"{name}.tmp": b"text"})
        (tmp_path / f"{name}.tmp").rename(tmp_path / name)
    directory.set_in_use(False)
    assert news(directory) == [(copies.RENAMED_AWAY, "result.tmp")]


def test_without_mpi_io_holds_run_out_and_come_back_with_time(tmp_path):
    clock = SimpleNamespace(now=lambda: 0)
    directory, holds = directory_in(tmp_path, uses_mpi_io=False), Holds(clock)
    hints, held = inotify.Inotify(str(tmp_path)), []
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as rank:
        holds.group = rank.pid
        for seconds, looks in (0, 0), (0, 199), (0, 200), (1, 900), (4, 1000):
            clock.now, directory.changes.busy_looks = lambda now=seconds: now, looks
            holds.arrange(directory, hints)
            held.append(holds.at_any_change)
    assert held == [True, True, False, False, True]
