"""Build heavy things once, outside the clone, for every clone and test worker on the machine."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

CLONE = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("CONDOR_MPI_TEST_CACHE", "/opt/condor-mpi-tests")).resolve()
# Every test host sees this folder, read-only and at the same path.
SOFTWARE = CACHE / "software"


def cached(stem: Path, recipe: object, build: Callable[[Path], None]) -> Path:
    """Return the folder `STEM-HASH`, which `build` fills the first time `recipe` is seen.

    It is built in place, because conda prefixes cannot be moved; a marker says that it is whole.
    """
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]
    folder = stem.with_name(f"{stem.name}-{digest}")
    marker = folder / ".complete"
    if marker.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            marker.touch()
    return folder


def run_tool(*command: object, stdin: str = "") -> None:
    """Run a command on this machine, silently unless it fails."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{words} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
