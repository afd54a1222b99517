"""What node 0 appends to the run record arrives exactly once, wherever a write breaks."""

import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st
from support import wait_until
from support.chirp_server import Starter

from condor_mpi.process import threads
from condor_mpi.transfer import journal, whole_files
from condor_mpi.transfer.journal import Journal, Tail

FAULTS = st.dictionaries(st.integers(0, 200), st.sampled_from(["full", "cut", "drop"]), max_size=8)


@given(st.binary(max_size=5), st.lists(st.none() | st.binary(max_size=40), max_size=25), FAULTS)
def test_appended_bytes_arrive_once_and_in_order(before, steps, faults):
    """A step of None is a try at sending."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Starter(Path(folder), faults) as starter,
        mock.patch.object(journal, "_IN_MEMORY", 24),
        mock.patch.object(whole_files, "PIECE", 16),
    ):
        Path(folder, "file").write_bytes(before)
        tail = Tail("file", f"{folder}/spill")
        for step in [*steps, *[None] * 80]:
            if step is not None:
                tail.append(step)
            elif tail.pending:
                with suppress(OSError):
                    tail.send_some(starter.chirp)
        assert not tail.pending
        assert Path(folder, "file").read_bytes() == before + b"".join(filter(None, steps))


def test_a_file_whose_descriptor_died_in_an_outage_is_no_trouble(tmp_path):
    with Starter(tmp_path) as starter:
        tail = Tail("file", "")
        for text in (b"before ", b"after"):
            tail.append(text)
            while tail.pending:
                tail.send_some(starter.chirp)
            starter.chirp._live.clear()
    assert (tmp_path / "file").read_bytes() == b"before after"


def test_file_that_cannot_be_written_holds_up_no_other_and_follows_later(tmp_path):
    (tmp_path / "blocked").mkdir()
    with Starter(tmp_path) as starter:
        record = Journal(starter.chirp, str(tmp_path), lambda: None)
        for name in ("blocked", "new/free"):
            record.append(record.tail(name), b"text")
        cancel = threads.start(record.run)
        assert isinstance(wait_until(lambda: record.error), IsADirectoryError)
        assert (tmp_path / "new/free").read_bytes() == b"text"
        (tmp_path / "blocked").rmdir()
        wait_until(lambda: not record.pending)
        cancel()
    assert (tmp_path / "blocked").read_bytes() == b"text"


def test_an_old_failure_does_not_excuse_the_last_lines(tmp_path, monkeypatch):
    """A job can end between two tries, just after the access point has come back."""
    monkeypatch.setattr(journal, "_AFTER_TROUBLE", 600)
    (tmp_path / "events").mkdir()
    with Starter(tmp_path) as starter:
        record = Journal(starter.chirp, str(tmp_path), lambda: None)
        record.append(events := record.tail("events"), b"running ")
        cancel = threads.start(record.run)
        wait_until(lambda: record.is_settled)
        (tmp_path / "events").rmdir()
        record.append(events, b"ended")
        assert not record.is_settled
        record.hurry()
        wait_until(lambda: record.is_settled)
        cancel()
    assert (tmp_path / "events").read_bytes() == b"running ended"
