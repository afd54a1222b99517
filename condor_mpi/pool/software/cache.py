"""Make each download once. An entry of the cache is either whole or absent."""

from __future__ import annotations

import platform
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from condor_mpi.pool.folders import cache_folder, locked
from condor_mpi.pool.progress import Progress


def cached(name: str, build: Callable[[Path, Path], None], progress: Progress) -> Path:
    """Return the entry `name`, first calling `build(target, scratch)` if there is none.

    `target` is renamed when `build` returns, so nothing in it may hold its own path.
    """
    cache = cache_folder()
    entry = cache / f"{name}-{platform.machine()}"
    if entry.is_dir():
        return entry
    with locked(cache, progress):
        if entry.is_dir():
            return entry
        for abandoned in cache.glob("partial-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        # A fresh name, since the apt or pip of a killed command may still write to the old one.
        scratch = Path(tempfile.mkdtemp(prefix="partial-", dir=cache))
        try:
            target = scratch / "target"
            target.mkdir()
            build(target, scratch)
            target.rename(entry)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return entry
