"""An Open MPI rank's last words are understood, however they are cut up."""

import select
import socket
import struct
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.loops import turn_until

from condor_mpi.mpi.pmix import Conversation
from condor_mpi.node.loop import Loop
from condor_mpi.node.ranks.launch.pmix_proxy import PmixProxy


def _say(bodies):
    data = struct.pack("=iII4x", -1, 0xFFFFFFFF, 2) + b"\2\5"  # a greeting is no command
    return data + b"".join(struct.pack("!iII4x", 0, 100, len(body)) + body for body in bodies)


def _hear(bodies, size):
    data, conversation = _say(bodies), Conversation()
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


@pytest.mark.parametrize("finalized", [True, False])
def test_a_rank_hears_that_its_daemon_hung_up_only_after_finalize(finalized):
    loop = Loop()
    with socket.create_server(("127.0.0.1", 0)) as server:
        given = {"PMIX_SERVER_URI3": "1.0;tcp4://{}:{}".format(*server.getsockname())}
        proxy = PmixProxy(loop, lambda: None, given)
        port = int(proxy.variables["PMIX_SERVER_URI3"].rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as rank, closing(proxy):
            rank.sendall(said := _say([b"\2\5" if finalized else b"\2\3"]))
            turn_until(loop, lambda: proxy.initialized)
            with server.accept()[0] as daemon:
                assert daemon.recv(len(said), socket.MSG_WAITALL) == said
            turn_until(loop, lambda: not proxy._daemon_ends[0].open)
            assert bool(select.select([rank], [], [], 10 * finalized)[0]) == finalized
