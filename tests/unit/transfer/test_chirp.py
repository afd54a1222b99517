"""Chirp's requests and replies, and the requests that must never be sent."""

import errno
import io
import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import chirp_server
from support.chirp_server import Starter, split_request

from condor_mpi.chirp import wire

WORDS = st.binary(min_size=1, max_size=30).filter(lambda word: not {0, 10} & set(word))


@given(st.lists(WORDS, min_size=1, max_size=4))
@example([b"a b", b"\\", b"\r", b"\t\v\f", b"end\\", b"\xff\x85\xa0"])
def test_starter_reads_back_the_words_of_any_request(words):
    line = wire.encode_request(*map(os.fsdecode, words))
    assert line.index(b"\n") == len(line) - 1
    assert split_request(line[:-1]) == words


@pytest.mark.parametrize("word", ["", "a\nrmall /", "a\0b", "x" * 4096, " " * 2600])
def test_word_that_chirp_cannot_carry_is_refused(word):
    with pytest.raises(OSError, match="chirp"):
        wire.encode_request("open", word, "r", 0)


@given(st.binary(max_size=40), st.data())
def test_reply_is_read_exactly_and_one_cut_short_is_a_lost_connection(data, choose):
    replies = {
        wire.NOTHING: (b"7\n", (7, b"")),
        wire.LINE: (b"0\n1 2 3\n", (0, b"1 2 3\n")),
        wire.BYTES: (b"%d\n%b" % (len(data), data), (len(data), data)),
    }
    for follows, (reply, expected) in replies.items():
        stream = io.BytesIO(reply + b"-3\nnext")
        assert wire.read_reply(stream, follows) == expected
        assert (wire.read_reply(stream, follows), stream.read()) == ((-3, b""), b"next")
        with pytest.raises(ConnectionError):
            wire.read_reply(
                io.BytesIO(reply[: choose.draw(st.integers(0, len(reply) - 1))]), follows
            )


def test_empty_write_and_second_close_never_reach_the_starter(tmp_path):
    with Starter(tmp_path) as starter:
        file = starter.chirp.open("empty", "wc")
        file.write(b"")
        file.close()
        with pytest.raises(OSError, match="opened again"):
            file.close()
    assert starter.commands == ["cookie", "access", "open", "close"]


def test_after_a_cut_off_nothing_is_opened_and_no_old_descriptor_is_used(tmp_path):
    with Starter(tmp_path) as starter:
        file = starter.chirp.open("file", "wc")
        starter.cut_off = True
        for action in (lambda: file.write(b"x"), lambda: starter.chirp.open("other", "wc")):
            with pytest.raises(ConnectionError):
                action()
        starter.cut_off = False
        for action in (lambda: file.write(b"x"), file.close):
            with pytest.raises(OSError) as raised:
                action()
            assert raised.value.errno == errno.ESTALE
    assert starter.commands[2:] == ["open", "write", "access"]


def test_a_kept_file_is_opened_once_also_across_a_cut_off(tmp_path):
    with Starter(tmp_path) as starter:
        starter.chirp.open("log", "wcak").close()
        for text in (b"one", b"two"):
            file = starter.chirp.open("log", "wcak")
            file.write(text)
            assert starter.chirp.open("log", "rk").read(9) == (tmp_path / "log").read_bytes()
            starter.cut_off = True
            for action, *words in ((file.write, b"lost"), (starter.chirp.open, "log", "wcak")):
                with pytest.raises(ConnectionError):
                    action(*words)
            starter.cut_off = False
        assert starter.chirp.open("log", "wcak").opened.size == len(b"onetwo")
    assert starter.commands.count("open") == 2


@pytest.mark.parametrize("change", ["renamed", "descriptor reused"])
def test_a_kept_descriptor_never_writes_into_another_file(tmp_path, change):
    with Starter(tmp_path) as starter, open(tmp_path / "other", "wb") as other:
        old = starter.chirp.open("log", "wcak")
        if change == "renamed":
            (tmp_path / "log").rename(tmp_path / "other")
        else:  # as by a new shadow
            os.dup2(other.fileno(), old.descriptor)
        starter.chirp.open("log", "wcak").write(b"x")
    assert [(tmp_path / name).read_bytes() for name in ("log", "other")] == [b"x", b""]


def test_a_description_that_never_follows_an_open_is_not_waited_for_long(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "_FOR_THE_LINE", 0.1)
    with Starter(tmp_path) as starter:
        with monkeypatch.context() as cut_off:
            cut_off.setattr(chirp_server, "_stat_line", lambda path: b"")
            with pytest.raises(ConnectionError):
                starter.chirp.open("file", "wc")
        starter.chirp.open("file", "wc").close()
