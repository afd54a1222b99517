"""The companion's end of a large file's stream. `transfer.companion.stream` has the protocol."""

from __future__ import annotations

import hmac
import os
import socket
import ssl
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Callable

from condor_mpi.transfer.companion.stream import PATIENCE, PROOF_SIZE, proof

_TO_CONNECT = 0.3  # seconds; a firewall that drops the connection delays a node by this, once
_PIECE = 1 << 20
_MAKE_CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=condor-mpi"
)


@cache
def _identity() -> tuple[ssl.SSLContext, bytes]:
    """A TLS context with a self-signed certificate, and that certificate. It is made once."""
    with tempfile.TemporaryDirectory() as folder:
        key, certificate = Path(folder, "key"), Path(folder, "certificate")
        command = [*_MAKE_CERTIFICATE.split(), "-keyout", str(key), "-out", str(certificate)]
        subprocess.run(command, check=True, capture_output=True, timeout=PATIENCE)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return context, ssl.PEM_cert_to_DER_cert(certificate.read_text())


def receive(
    root: str,
    step: Callable[[], None],
    path: str,
    start: int,
    size: int,
    node: tuple[str, int],
    secret: bytes,
) -> bool:
    """Dial the node, and write what it sends into `path` from `start` on. True if all arrived.

    A late write may land after the node has gone back to sending through chirp. That is safe, as
    the write is not an append. It either repeats the same bytes, or gives the file a size that
    `transfer/mover.py` refuses.
    """
    context, certificate = _identity()
    with socket.create_connection(node, _TO_CONNECT) as connection:
        connection.settimeout(PATIENCE)
        with (
            context.wrap_socket(connection, server_side=True) as channel,
            channel.makefile("rb") as incoming,
            open(os.path.join(root, path), "r+b") as file,
        ):
            channel.sendall(proof(secret, b"companion", certificate))
            expected = proof(secret, b"node", certificate)
            if not hmac.compare_digest(incoming.read(PROOF_SIZE), expected):
                return False
            file.seek(start)
            buffer = memoryview(bytearray(_PIECE))
            while count := incoming.readinto(buffer[: size - file.tell()]):
                step()
                file.write(buffer[:count])
            return file.tell() == size
