"""A front gives what the standard module gives."""

import json
import re
import signal
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_mpi import lean
from condor_mpi.batch.htcondor import workdir
from condor_mpi.generator.patterns import fixed_patterns
from condor_mpi.model.files.paths import WORKDIR
from condor_mpi.model.values import parse_signal, signal_name

TEXT = st.text(st.characters() | st.sampled_from('"\\\0\udc80'))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(TEXT | st.integers(), inner),
    max_leaves=10,
)


def _outcome(function, *arguments, **options):
    try:
        return repr(function(*arguments, **options))
    except Exception as error:
        return type(error), str(error)


@given(VALUES | st.binary(), st.sampled_from([{}, {"separators": (",", ":")}]))
def test_json_is_written_alike(value, options):
    assert _outcome(lean.json.dumps, value, **options) == _outcome(json.dumps, value, **options)


@given(
    VALUES,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([b"", b" ", b"\r\n", b"x", b"\0", b"\x0b", b"\xff"]),
    st.integers(-2, 20),
    st.sampled_from([None, sorted]),
)
def test_json_is_read_alike_even_if_damaged(value, encoding, extra, at, hook):
    data = json.dumps(value, ensure_ascii=False).encode(encoding, "surrogatepass")
    for text in (data, data + extra, data[:at], data[:at] + extra + data[at:]):
        ours = _outcome(lean.json.loads, text, object_hook=hook)
        assert ours == _outcome(json.loads, text, object_hook=hook)


def test_literal_and_named_patterns_are_found_with_their_flags():
    source = b"""from condor_mpi.lean import json, re
_NAMED = rb"a+"
def use(text):
    return re.sub(_NAMED, b"", text), re.match("b", text, re.ASCII), re.match(f"{text}", "c")
"""
    assert fixed_patterns([source, b"import re; re.compile('d')"]) == [("b", re.ASCII), (b"a+", 0)]


def test_every_signal_is_known_by_each_of_its_names():
    assert {name: parse_signal(name) for name in signal.Signals.__members__} == dict(
        signal.Signals.__members__
    )
    assert [signal_name(one.value) for one in signal.Signals] == [
        one.name for one in signal.Signals
    ]
    for name in ("_IGN", "_BLOCK", "", "NAL"):
        with pytest.raises(ValueError, match="write a signal"):
            parse_signal(name)


def test_a_sockets_file_keeps_to_the_timeout():
    with lean.socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        with socket.create_connection(listener.getsockname()) as far, listener.accept()[0] as near:
            far.sendall(b"one\n")
            stream = near.makefile("rb")
            assert stream.readline() == b"one\n"
            near.settimeout(0.01)
            with pytest.raises(socket.timeout):
                stream.readline()
    assert listener.fileno() == near.fileno() == -1


@given(st.lists(st.sampled_from(["/s (1)/dir_7", "/", ":", "7", ".", "-", " ", "é", "\\"])))
def test_only_the_whole_name_of_the_sandbox_is_replaced_in_a_variable(pieces):
    top, value = "/s (1)/dir_7", "".join(pieces)
    whole_name = rf"(?<![\w/.-]){re.escape(top)}(?![\w.-])"
    found = workdir.variables(top, {"A": value}).get("A", value)
    assert found == re.sub(whole_name, f"{top}/{WORKDIR}", value)
