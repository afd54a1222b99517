"""What nodes tell each other about their copies of the job's files while the program runs.

With no shared directory, each node has its own copy of a file. Each piece of news is a `Deed`, of
one of the kinds below. A copy is *stale* if it lacks what another node has written. To *clear* a
file is to shorten, remove, replace or rename it. A node may *hold* its first rank, with SIGSTOP,
until the other nodes have cleared their copies too. `docs/shared-files.md` has the rules.
"""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.model.tuples import NamedTuple

# The most files or folders of each sort that a node follows. All jobs of one account share the
# kernel's limit on watches.
MOST_WATCHED = 1000
START_SIZE = 4096  # how much of a file the nodes compare while the program runs

# What a node did to its copy. The other nodes are told.
WROTE_WHOLE = "wrote whole"  # it made the file from nothing
WROTE_MORE = "wrote more"  # it wrote into a file that it had made
WROTE_PART = "wrote part"  # it wrote into what was sent, or into what another node began
EMPTIED = "emptied"  # it threw the content away, and its first rank waits until all know
UNLINKED = "unlinked"  # it removed or replaced the file, and its first rank waits likewise
MOVED = "moved"  # like UNLINKED, but the content may live on under another name
REMOVED = "removed"  # like UNLINKED or MOVED, but no rank waits
MADE_FOLDER = "made folder"  # MPI_File_open fails unless every node has the file's folder
REMOVED_FOLDER = "removed folder"
OF_FOLDERS = (MADE_FOLDER, REMOVED_FOLDER)
# In a job without MPI-IO, only files that several nodes write at offsets are followed.
HAS_SHARED, WROTE_SHARED = "has shared", "wrote shared"
SHORTENED, DELETED, RENAMED = "shortened", "deleted", "renamed shared"
OF_SHARED_FILES = (HAS_SHARED, WROTE_SHARED, SHORTENED, DELETED, RENAMED)
# These are told when a launch has ended, about any other file that a rank removed or renamed.
OF_LOST_NAMES = MADE_ANEW, RENAMED_AWAY = "made anew", "renamed away"
CHANGES = (
    WROTE_WHOLE, WROTE_MORE, WROTE_PART, EMPTIED, UNLINKED, MOVED, REMOVED,
    *OF_FOLDERS, *OF_SHARED_FILES, *OF_LOST_NAMES,
)  # fmt: skip
# The changes that the other nodes repeat on their own copies. Each maps to the kind that is told in
# its place if the news comes late.
CLEARING = {EMPTIED: WROTE_WHOLE, UNLINKED: REMOVED, MOVED: REMOVED}
# These go to node 0, where a script sees only that node's part of a file.
HAS_PART = "has a part"  # after a launch: another node has a part of the file
MAY_USE_PART = "may use its part"  # before the next launch: a rank may read back what it wrote

# What cannot work without a shared directory. The head, on node 0, judges these.
READ_STALE, RENAMED_STALE = "read", "renamed"
USED_PART = "used part"  # it read or renamed its part as if that were the whole file
SHARED_POINTER, APPENDED = "shared pointer", "appended"
# A rank opened the file through Open MPI's ompio, as the first of the ranks that open it or not.
OMPIO_FIRST, OMPIO_OTHER = "ompio first", "ompio other"
UNWATCHED = "unwatched"  # the node used MPI-IO, but the kernel would not report on its files
FELL_BEHIND = "fell behind"  # the node has missed changes, or has stopped holding ranks for them

# UNHELD: the node's first rank was not held at the deed. HELD: it was. SURE: it was held, and it
# surely is the rank that did the deed.
UNHELD, HELD, SURE = range(3)


class Deed(NamedTuple):
    """One piece of news about a node's copy of a file or folder."""

    kind: str
    path: str
    node: int
    writer: int = 0  # the node whose change made the copy stale
    size: int = 0  # of the copy afterwards
    target: str = ""  # the new name, after a rename
    clearing: int = 0  # 1 if the file is cleared for the first time, and so on
    hold: int = UNHELD


def newest(deeds: Sequence[Deed]) -> list[Deed]:
    """Drop the oldest news of files that nodes have made or removed, beyond MOST_WATCHED files."""
    own = (WROTE_WHOLE, WROTE_MORE, UNLINKED, MOVED, REMOVED)
    paths = dict.fromkeys(deed.path for deed in reversed(deeds) if deed.kind in own)
    kept = set(list(paths)[:MOST_WATCHED])
    return [deed for deed in deeds if deed.kind not in own or deed.path in kept]
