"""Send a large file straight to the companion, which is faster than chirp.

The node listens and the companion dials, so no port is opened on the access point. They speak TLS.
The request holds a secret, and each side signs the companion's certificate with it. Then come the
file's bytes. After any trouble chirp sends the rest, and all later files.
"""

from __future__ import annotations

import hmac
import os
import select
import socket
import ssl
import threading
from contextlib import ExitStack, suppress

from condor_mpi.chirp.wire import cut_off
from condor_mpi.model.files.file_system import Writer
from condor_mpi.model.hints import Callable
from condor_mpi.process import threads
from condor_mpi.transfer.companion.client import Companion, Unavailable

PATIENCE = 30
PROOF_SIZE = 32


def proof(secret: bytes, role: bytes, certificate: bytes) -> bytes:
    return hmac.digest(secret, role + certificate, "sha256")


class Streams:
    """Opens a stream to the companion for each large file, until one fails.

    `bind` gives a socket at an address of the node that the access point may reach.
    """

    def __init__(self, companion: Companion, bind: Callable[[], socket.socket]) -> None:
        self.companion, self.bind = companion, bind
        self.has_failed = False

    def take_over(self, file: Writer, path: str, size: int) -> Writer:
        """Return a writer for the rest of `file`, up to `size`. With no stream, it is `file`."""
        if self.has_failed or not self.companion.is_there():
            return file
        self.has_failed = True  # until the whole file has arrived
        with suppress(OSError):
            return _Stream(self, file, path, size)
        return file


class _Stream:
    def __init__(self, streams: Streams, file: Writer, path: str, size: int) -> None:
        self._streams, self._file, self.opened = streams, file, file.opened
        self._left = size - file.opened.size
        self._is_over, self._has_arrived = threading.Event(), False
        secret = os.urandom(PROOF_SIZE)
        with ExitStack() as stack, streams.bind() as listener:
            listener.listen()
            request = path, file.opened.size, size, listener.getsockname()[:2], secret
            stack.callback(threads.start(lambda: self._ask(request)))
            while not select.select([listener], [], [], 0.02)[0]:
                threads.check()
                if self._is_over.is_set():
                    raise cut_off()
            connection = stack.enter_context(listener.accept()[0])
            connection.settimeout(PATIENCE)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            self._channel = stack.enter_context(context.wrap_socket(connection))
            certificate = self._channel.getpeercert(binary_form=True) or b""
            expected = proof(secret, b"companion", certificate)
            if not hmac.compare_digest(self._channel.recv(PROOF_SIZE), expected):
                raise cut_off()
            self._channel.sendall(proof(secret, b"node", certificate))
            self._resources = stack.pop_all()

    def _ask(self, request: tuple[object, ...]) -> None:
        """Ask the companion to receive the file. It writes only while this call keeps in touch."""
        with suppress(Unavailable, threads.Cancelled):
            self._has_arrived = self._streams.companion.ask("receive", *request)
        self._is_over.set()

    def write(self, data: bytes, sent: Callable[[], object] = lambda: None) -> None:
        sent()
        try:
            self._channel.sendall(data)
        except OSError as error:
            raise cut_off("the connection to the companion broke") from error
        self._left -= len(data)

    def close(self) -> None:
        with self._resources:
            while not self._left and not self._is_over.wait(0.2):
                threads.check()
        self._streams.has_failed = not self._has_arrived
        self._file.close()
        if not self._has_arrived:
            raise cut_off("the companion has not stored all of it")
