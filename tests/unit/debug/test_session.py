"""The owner's end of an `exec`."""

from types import SimpleNamespace

from support.waiting import wait_until

from condor_mpi.access.debug.session import Session
from condor_mpi.access.follow import control
from condor_mpi.model.debug import frames
from condor_mpi.model.debug.frames import Frame
from condor_mpi.model.files.paths import SpoolPaths
from condor_mpi.transfer.frame_files import FrameFiles
from condor_mpi.transfer.local_files import LocalFiles


def test_it_shows_life_while_its_reader_has_paused(tmp_path, monkeypatch):
    spool = SpoolPaths(str(tmp_path))
    monkeypatch.setattr(frames, "ALIVE_EVERY", 0.01)
    monkeypatch.setattr(control, "live_attempt", lambda info: (spool, 1))
    monkeypatch.setattr(control, "new_id", lambda: "a")
    monkeypatch.setattr(control, "command", lambda *_, **__: {"nodes": [0], "window": 9})
    node, came = FrameFiles(LocalFiles("/"), spool.session("a"), is_on_node=True), []
    node.exchange([Frame(frames.STDOUT, 0, b"first")])
    session = Session(SimpleNamespace(queued=False), 0, ["program"])
    output = session.output(None)
    assert next(output).data == b"first"
    wait_until(lambda: came.extend(node.exchange([])) or came.count(Frame(frames.ALIVE)) > 5)
    node.exchange([Frame(frames.STDOUT, 0, b"second"), Frame(frames.EXIT, 0, b"3")])
    assert ([frame.data for frame in output], session.ends) == ([b"second"], {0: (3, None)})
