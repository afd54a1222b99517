"""An Open MPI rank's last words are understood, however they are cut up."""

import struct

from hypothesis import given
from hypothesis import strategies as st

from condor_mpi.mpi.pmix import Conversation


def _hear(bodies, size):
    data = struct.pack("=iII4x", -1, 0xFFFFFFFF, 2) + b"\2\5"  # a greeting is no command
    data += b"".join(struct.pack("!iII4x", 0, 100, len(body)) + body for body in bodies)
    conversation = Conversation()
    for start in range(0, len(data), size):
        conversation.feed(data[start : start + size])
    return conversation.finalized, conversation.abort_code


@given(st.lists(st.binary().map(lambda fields: b"\2\3" + fields)), st.integers(1, 100))
def test_only_finalize_and_abort_count(others, size):
    assert _hear(others, size) == (False, None)
    for finalize in (b"\2\5", b"\0\0\0\1\5"):
        assert _hear([*others, finalize], size) == (True, None)
    for abort in (b"\2\1\2\xd8\4\2\0", b"\0\0\0\1\1\0\0\0\1\0\0\1\x2c\0"):
        assert _hear([*others, abort], size) == (False, 300 % 256)
