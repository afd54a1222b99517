"""Only a holder of the secret gets through the link, and any message survives it."""

import gc
import socket
import struct
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_mpi.model.errors import Problem
from condor_mpi.model.files.lines import encode_line
from condor_mpi.model.files.manifest import Entry
from condor_mpi.node.net import link, rendezvous
from condor_mpi.protocol import codec, messages, requests

NAMES = st.text(st.characters(exclude_categories=["Cs"]) | st.just("\udcff"))
ENTRIES = st.builds(Entry, NAMES, NAMES, st.just("file"), *[st.integers(0, 2**62)] * 4)
MESSAGES = st.one_of(
    st.builds(messages.Output, st.integers(), st.integers(), st.just(1), st.binary()),
    st.builds(messages.Relay, st.binary(), st.binary(), NAMES),
    st.builds(messages.Ask, st.integers(), st.builds(requests.Snapshot, st.lists(ENTRIES))),
    st.builds(messages.Answer, st.integers(), st.dictionaries(NAMES, NAMES), st.none()),
    st.builds(messages.Answer, st.integers(), st.none(), st.builds(Problem, NAMES, NAMES)),
    st.builds(messages.Patience, st.floats(allow_nan=False)),
)


@given(st.lists(MESSAGES, max_size=4), st.integers(1, 50))
def test_messages_arrive_equal_however_the_bytes_are_cut(sent, piece):
    data, buffer, received = b"".join(map(codec.encode, sent)), bytearray(), []
    for at in range(0, len(data), piece):
        buffer += data[at : at + piece]
        received += iter(lambda: codec.take(buffer), None)  # noqa: B023
    assert [(type(one), one) for one in received] == [(type(one), one) for one in sent]


@given(MESSAGES, st.integers(0, 10_000), st.integers(0, 255))
def test_a_damaged_frame_is_a_message_or_a_value_error(message, at, byte):
    data = bytearray(codec.encode(message))
    data[at % len(data)] = byte
    try:
        taken = codec.take(data)
    except ValueError:
        return
    assert taken is None or isinstance(taken, tuple)


def test_a_huge_frame_is_refused_from_its_header():
    with pytest.raises(ValueError, match="too large"):
        codec.take(bytearray(struct.pack("!II", 2**31, 0)))


@given(st.binary(), st.binary(max_size=40))
def test_the_contact_is_found_among_whatever_a_full_disk_left(before, cut_off):
    contact = rendezvous.Contact("10.0.0.1", 4711, "ab", 2)
    line = encode_line("contact", **contact._asdict())
    assert rendezvous.read_contact(before + b"\n" + line + cut_off) == contact
    assert rendezvous.read_contact(line[: len(cut_off)]) is None


def test_a_worker_does_not_trust_a_node_0_that_lacks_the_secret():
    with socket.create_server(("127.0.0.1", 0)) as impostor:

        def answer():
            with impostor.accept()[0] as connection:
                connection.sendall(bytes(32))
                connection.sendall(connection.recv(64, socket.MSG_WAITALL)[32:])  # its own proof

        threading.Thread(target=answer).start()
        with pytest.raises(OSError, match="not this job's node 0"):
            link.dial(*impostor.getsockname(), b"secret", 10)


def test_output_that_was_sent_is_freed_without_the_collector():
    data = bytes(1000)
    before = sys.getrefcount(data)
    gc.disable()
    try:
        codec.encode(messages.Output(1, 0, 1, data))
        assert sys.getrefcount(data) == before
    finally:
        gc.enable()
