"""A result that the access point does not have yet, as one file in node 0's kept copy.

The file holds the ledger's `final` line, the list of files, and the unrecorded ends of stdout and
stderr. If the files have no names yet, the line has `unnamed` in place of its `digest`.

The file decides what is written where on the access point, and other users' jobs may run under the
same account. So it is signed, with a key that only the job's ledger has.
"""

from __future__ import annotations

import hmac
import marshal
import os
from collections.abc import Mapping

from condor_mpi.model.files.entries import MARSHAL_VERSION
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.local_files import LocalFiles

FINAL = "final"  # the other parts are named like the spare files of the spool
_NAME, _SIGNATURE_SIZE = "result", 32


def _signature(key: str, data: bytes) -> bytes:
    return hmac.digest(key.encode(), data, "sha256")


def save(copy: str, key: str, parts: Mapping[str, bytes]) -> None:
    data = marshal.dumps(dict(parts), MARSHAL_VERSION)
    os.makedirs(f"{copy}/files", exist_ok=True)
    whole_files.replace_file(LocalFiles(copy), _NAME, [_signature(key, data), data])


def load(copy: str, key: str) -> dict[str, bytes]:
    """The parts that `save` stored. Empty if the copy has no result signed with this key."""
    whole = whole_files.read_file(LocalFiles(copy), _NAME)
    signature, data = whole[:_SIGNATURE_SIZE], whole[_SIGNATURE_SIZE:]
    return marshal.loads(data) if hmac.compare_digest(signature, _signature(key, data)) else {}
