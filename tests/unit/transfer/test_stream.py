"""A large file's stream to the companion, with both ends in this process."""

import os
import socket
import ssl
import threading

import pytest

from condor_mpi.access.companion import receiving
from condor_mpi.transfer.companion.client import Unavailable
from condor_mpi.transfer.companion.stream import PROOF_SIZE, Streams
from condor_mpi.transfer.local_files import LocalFiles


class Companion:
    """`change` may alter the request on its way."""

    def __init__(self, root, change=lambda request: request):
        self._root, self._change, self.asked = str(root), change, 0

    def is_there(self):
        return True

    def ask(self, _, *request):
        self.asked += 1
        try:
            return receiving.receive(self._root, lambda: None, *self._change(request))
        except OSError as error:
            raise Unavailable from error


def bind():
    return socket.create_server(("127.0.0.1", 0))


def test_it_goes_on_from_what_the_file_has(tmp_path):
    (tmp_path / "file").write_bytes(b"start")
    streams, rest = Streams(Companion(tmp_path), bind), os.urandom(3 << 20)
    file = LocalFiles(str(tmp_path)).open("file", "wa")
    stream = streams.take_over(file, "file", 5 + len(rest))
    stream.write(rest)
    stream.close()
    assert stream is not file
    assert (tmp_path / "file").read_bytes() == b"start" + rest
    assert not streams.has_failed


def test_a_caller_without_the_secret_gets_nothing_and_is_not_tried_again(tmp_path):
    companion = Companion(tmp_path, lambda request: (*request[:-1], bytes(PROOF_SIZE)))
    streams, file = Streams(companion, bind), LocalFiles(str(tmp_path)).open("file", "wc")
    assert [streams.take_over(file, "file", 9) for _ in range(2)] == [file, file]
    assert companion.asked == 1
    file.close()


def test_a_listener_without_the_secret_writes_nothing(tmp_path):
    (tmp_path / "file").touch()

    def pose():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with context.wrap_socket(listener.accept()[0]) as channel:
            channel.sendall(channel.recv(PROOF_SIZE) + b"bytes")

    with bind() as listener:
        (poser := threading.Thread(target=pose)).start()
        assert not Companion(tmp_path).ask("receive", "file", 0, 5, listener.getsockname(), b"key")
        poser.join()
    assert (tmp_path / "file").read_bytes() == b""


def test_bytes_that_were_sent_and_not_stored_are_an_error(tmp_path):
    (tmp_path / "full").symlink_to("/dev/full")
    file = LocalFiles(str(tmp_path)).open("full", "w")
    stream = Streams(Companion(tmp_path), bind).take_over(file, "full", 5)
    stream.write(b"bytes")
    with pytest.raises(ConnectionError):
        stream.close()
