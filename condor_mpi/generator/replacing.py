"""Write a file in one step, so that a job which is starting never sees half of it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(target: Path, mode: int) -> Iterator[BinaryIO]:
    """Yield a new file, which replaces `target` when the block ends. The umask limits `mode`."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".condor-mpi-") as folder:
        with open(os.open(f"{folder}/new", os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            yield file
        os.replace(f"{folder}/new", target)
