"""Tell whether a file was truncated, even if it was then written again to its old length.

A *mark* is one block that is reserved far beyond the file's end. Writes leave it, and the program
cannot see it. Truncation frees it, even truncation to the same length.
"""

from __future__ import annotations

import fcntl
import os
import struct
from contextlib import suppress

from condor_mpi.process import linux

_OFFSET = 1 << 40
_FIEMAP, _EXTENTS = 0xC020660B, struct.Struct("=QQIIII")  # the fourth field counts those found


def mark(path: str, found: os.stat_result) -> bool:
    """Give a file a mark. Returns False if the file is empty, or the file system cannot do it."""
    with suppress(OSError):
        if 0 < found.st_size < _OFFSET:
            with open(path, "r+b", buffering=0) as file:
                linux.reserve(file.fileno(), _OFFSET, 1)
            os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))
            return has_mark(path)
    return False


def has_mark(path: str) -> bool:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        answer = fcntl.ioctl(file, _FIEMAP, _EXTENTS.pack(_OFFSET, 1, 0, 0, 0, 0))
        return bool(_EXTENTS.unpack(answer)[3])
    return False
