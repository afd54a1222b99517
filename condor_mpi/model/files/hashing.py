"""SHA-256, without loading OpenSSL for a node that has little to hash.

Loading OpenSSL takes 4 ms. In that time Python's own, slower code hashes about a megabyte.
"""

from __future__ import annotations

import sys

from condor_mpi.model.hints import TYPE_CHECKING

if TYPE_CHECKING:
    from hashlib import _Hash

_PYTHONS_OWN = "_sha2" if sys.version_info >= (3, 12) else "_sha256"
_BLOCK = 64
_bytes_left = 1 << 19  # until OpenSSL takes over


def sha256(start: bytes = b"") -> _Hash:
    """As `hashlib.sha256`. Without a `start`, a long stream is expected."""
    global _bytes_left
    _bytes_left -= len(start)
    is_little = start and _bytes_left > 0 and _PYTHONS_OWN in sys.builtin_module_names
    return __import__(_PYTHONS_OWN if is_little else "hashlib").sha256(start)  # type: ignore[no-any-return]


def hmac(key: bytes, message: bytes) -> bytes:
    """HMAC-SHA-256, as in RFC 2104."""
    key = (sha256(key).digest() if len(key) > _BLOCK else key).ljust(_BLOCK, b"\0")
    inner, outer = (bytes(byte ^ pad for byte in key) for pad in (0x36, 0x5C))
    return sha256(outer + sha256(inner + message).digest()).digest()
