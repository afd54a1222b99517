"""Deliver many small files at once, with few round trips and no descriptors.

`putfile` holds a file in memory and hides why a write failed, so this is only a short cut: what
it does not deliver must go the ordinary way, under another temporary name.
"""

from __future__ import annotations

import stat
from collections.abc import Sequence
from typing import NamedTuple

from condor_mpi.chirp.client import Chirp, Words, parse_stat
from condor_mpi.model.manifest import Entry

LARGEST = 64 << 10
MOST = 64


class SmallFile(NamedTuple):
    entry: Entry
    partial: str
    data: bytes


def deliver(chirp: Chirp, files: Sequence[SmallFile]) -> list[SmallFile]:
    """Returns those that are whole under their names. The others may have left their partial."""
    # The starter reads requests byte by byte, so short paths are worth this check.
    here, root = chirp.batch([("stat", "."), ("stat", chirp.root or ".")])
    if here[0] or here[1].split()[:2] != root[1].split()[:2]:
        return []
    # The shadow answers a refused putfile twice, unless it is empty, which restarts the job.
    created = chirp.batch([("putfile", file.partial, file.entry.mode | 0o600, 0) for file in files])
    files = [file for file, (code, _) in zip(files, created) if code >= 0]
    puts = [("putfile", file.partial, file.entry.mode, len(file.data)) for file in files]
    written = chirp.batch(puts, b"".join(file.data for file in files))
    files = [file for file, (count, _) in zip(files, written) if count >= len(file.data)]

    checks: list[Words] = []
    for entry, partial, _ in files:
        checks += [("utime", partial, entry.mtime, entry.mtime), ("stat", partial)]
    checked = chirp.batch(checks)
    whole, modes = [], []
    for file, (dated, _), (code, line) in zip(files, checked[::2], checked[1::2]):
        if not dated and not code and (arrived := parse_stat(line)).size == len(file.data):
            whole.append(file)
            if stat.S_IMODE(arrived.mode) != file.entry.mode:
                modes.append(("chmod", file.partial, file.entry.mode))
    renames = [("rename", file.partial, file.entry.name) for file in whole]
    renamed = chirp.batch([*modes, *renames])[len(modes) :]
    return [file for file, (code, _) in zip(whole, renamed) if not code]
