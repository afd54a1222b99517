"""Frames arrive whole and in order, however the connection breaks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.chirp_server import Starter

from condor_mpi.model.debug import frames
from condor_mpi.transfer import frame_files
from condor_mpi.transfer.frame_files import FrameFiles
from condor_mpi.transfer.local_files import LocalFiles

FRAMES = st.lists(
    st.builds(frames.Frame, st.integers(0, 8), st.integers(0, 99_999), st.binary(max_size=60))
)


@given(FRAMES, st.integers(1, 30))
def test_pieces_of_any_size_give_the_same_frames(sent, size):
    data, buffer, got = b"".join(map(frames.encode, sent)), bytearray(), []
    for at in range(0, len(data), size):
        buffer += data[at : at + size]
        got += frames.take_all(buffer)
    assert (got, buffer) == (sent, b"")


@given(FRAMES, st.dictionaries(st.integers(0, 400), st.sampled_from(["full", "cut", "drop"])))
def test_they_cross_the_spool_in_both_directions(tmp_path_factory, sent, faults):
    folder = tmp_path_factory.mktemp("spool")
    with pytest.MonkeyPatch.context() as patch, Starter(folder, faults) as starter:
        patch.setattr(frame_files, "_FULL", 50)
        owner = FrameFiles(LocalFiles("/"), f"{folder}/s", is_on_node=False)
        node = FrameFiles(starter.chirp, f"{folder}/s", is_on_node=True)
        at_node, at_owner, unsent = [], owner.exchange(sent), sent
        for _ in range(len(faults) + 2 * len(sent) + 2):
            sending, unsent = unsent, []
            try:  # noqa: SIM105
                at_node += node.exchange(sending)
            except OSError:
                pass
            at_owner += owner.exchange([])
        assert at_node == at_owner == sent
        assert len(list(folder.iterdir())) <= 2
        owner.remove()
    assert not list(folder.iterdir())
