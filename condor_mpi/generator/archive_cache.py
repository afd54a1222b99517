"""Keep the part of a wrapper that no option changes, as compiling it is most of a `submit`."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from condor_mpi.generator.replacing import replacing
from condor_mpi.generator.xdg import xdg_folder

_MOST_KEPT = 4
_SEAL = hashlib.sha256().digest_size


def cached(made_from: bytes, build: Callable[[], bytes]) -> bytes:
    """Return what `build` returns, from the cache if it has an entry for `made_from`.

    A cache that is damaged, unwritable or open to others is no error. It costs the time to build.
    """
    root = xdg_folder("XDG_CACHE_HOME", ".cache")
    path = Path(root, "condor-mpi-wrappers", hashlib.sha256(made_from).hexdigest())
    with suppress(OSError), open(path, "rb") as file:
        found, seal, data = os.fstat(file.fileno()), file.read(_SEAL), file.read()
        is_private = found.st_uid == os.getuid() and not found.st_mode & 0o022
        if is_private and seal == _seal(path, data):
            return data
    data = build()
    with suppress(OSError):
        if path.is_absolute():  # the path is relative if the account has no home directory
            _store(path, data)
    return data


def _seal(path: Path, data: bytes) -> bytes:
    """The checksum at the start of an entry. It covers the entry's name too."""
    return hashlib.sha256(path.name.encode() + data).digest()


def _store(path: Path, data: bytes) -> None:
    path.parent.parent.mkdir(0o700, exist_ok=True)
    path.parent.mkdir(0o700, exist_ok=True)
    with replacing(path, 0o600) as file:
        file.write(_seal(path, data) + data)
    for old in sorted(path.parent.glob("[0-9a-f]*"), key=os.path.getmtime)[:-_MOST_KEPT]:
        old.unlink()
