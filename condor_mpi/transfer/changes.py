"""How a node's file differs from the one that it was sent."""

from __future__ import annotations

import os
from contextlib import suppress

from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.transfer import truncation, whole_files
from condor_mpi.transfer.local_files import LocalFiles

_MOST_HOLES = 1000
_ORDINARY_MODES = (0o644, 0o664, 0o666)  # of a new file, under the usual umasks


class Sent(NamedTuple):
    """An input as the node received it."""

    sha256: str
    size: int
    inode: int
    mode: int
    dense: bool  # it had no holes, so a hole in it later shows that it was truncated
    is_saved: bool = False  # a checkpoint tells of it, and this attempt was sent another version


def as_sent(root: str, path: str, found: os.stat_result) -> Sent:
    sha256 = whole_files.checksum(LocalFiles(root), path)
    dense = not _holes(root, path, found)
    return Sent(sha256, found.st_size, found.st_ino, found.st_mode & 0o777, dense)


def described(
    entry: Entry, root: str, found: os.stat_result, sent: Sent | None, marked: bool, usual_mode: int
) -> Entry:
    """The entry, with its holes and with how the file differs from the one that was `sent`.

    `marked` says that the input was given a mark, as `truncation` explains.
    """
    holes = _holes(root, entry.source, found, marked)
    if not sent:
        own_mode = entry.mode not in (usual_mode, *_ORDINARY_MODES)
        return entry._replace(holes=holes, own_mode=own_mode) if holes or own_mode else entry
    renewed = found.st_ino != sent.inode
    emptied = sent.dense and bool(holes) and holes[0] < sent.size
    intact = marked and truncation.has_mark(os.path.join(root, entry.source))
    return entry._replace(
        rewritten=marked and not intact,
        extended=intact and entry.size > sent.size,
        holes=holes,
        base=sent.sha256,
        base_size=sent.size,
        overrides=sent.is_saved,
        renewed=renewed,
        truncated=renewed or emptied or entry.size < sent.size,
        own_mode=renewed or entry.mode != sent.mode,
    )


def _holes(root: str, path: str, found: os.stat_result, marked: bool = False) -> tuple[int, ...]:
    """The offsets at which the longest holes of a sparse file start and end, in one flat tuple."""
    if found.st_blocks * 512 >= found.st_size and not marked:
        return ()
    holes, end = [], 0
    with suppress(OSError), open(os.path.join(root, path), "rb", buffering=0) as file:
        while end < found.st_size and (start := file.seek(end, os.SEEK_HOLE)) < found.st_size:
            end = found.st_size
            with suppress(OSError):  # no data follows
                end = file.seek(start, os.SEEK_DATA)
            holes.append((start, end))
    longest = sorted(holes, key=lambda hole: hole[0] - hole[1])[:_MOST_HOLES]
    return tuple(offset for hole in sorted(longest) for offset in hole)
