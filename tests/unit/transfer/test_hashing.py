"""A checksum does not depend on whose code computes it."""

import hashlib
import hmac
import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_mpi.model.files import hashing
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.local_files import LocalFiles


@pytest.mark.parametrize("bytes_left", [0, 1 << 30])
@pytest.mark.parametrize("size", [0, 1, 70_000, whole_files.PIECE + 1])
def test_either_code_gives_sha256(tmp_path, monkeypatch, bytes_left, size):
    monkeypatch.setattr(hashing, "_bytes_left", bytes_left)
    (tmp_path / "file").write_bytes(data := random.Random(size).randbytes(size))
    for most in (0, 1, size // 2, whole_files.PIECE, size, size + 1):
        found = whole_files.checksum(LocalFiles(str(tmp_path)), "file", most)
        assert found == hashlib.sha256(data[:most]).hexdigest()


def test_many_small_pieces_go_to_openssl_too():
    code = """if True:
        import sys
        from condor_mpi.model.files import hashing
        print([hashing.sha256(bytes(1000)) for _ in range(1000)][-1].__class__.__module__)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "_hashlib\n"


@given(st.integers(0, 130), st.binary())
def test_hmac_is_the_standard_one(key_size, message):
    key = random.Random(key_size).randbytes(key_size)
    assert hashing.hmac(key, message) == hmac.digest(key, message, "sha256")
