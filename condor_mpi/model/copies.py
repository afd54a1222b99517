"""What nodes tell each other of their copies of the job's files while the program runs."""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.model.tuples import NamedTuple

# Files or folders of each sort. All jobs of one account share the kernel's limit on watches.
MOST_WATCHED = 1000
START_SIZE = 4096  # how much of a file the nodes compare while the program runs

# What a node did to its copy. The other nodes are told.
WROTE_WHOLE = "wrote whole"  # it made the file from nothing
WROTE_MORE = "wrote more"  # into a file that it had made
WROTE_PART = "wrote part"  # it wrote into what was sent, or into what another node began
EMPTIED = "emptied"  # it threw the content away, and its first rank waits until all know
UNLINKED = "unlinked"  # it removed or replaced the file, and its first rank waits likewise
MOVED = "moved"  # the same, but the content may live on under another name
REMOVED = "removed"  # either of those, with no rank waiting
MADE_FOLDER = "made folder"  # MPI_File_open fails unless every node has the file's folder
REMOVED_FOLDER = "removed folder"
OF_FOLDERS = (MADE_FOLDER, REMOVED_FOLDER)
# In a job without MPI-IO, only files that several nodes write at offsets are followed.
HAS_SHARED, WROTE_SHARED = "has shared", "wrote shared"
SHORTENED, DELETED, RENAMED = "shortened", "deleted", "renamed shared"
OF_SHARED_FILES = (HAS_SHARED, WROTE_SHARED, SHORTENED, DELETED, RENAMED)
# Of any other file that a rank has removed or renamed, when its launch has ended.
OF_LOST_NAMES = MADE_ANEW, RENAMED_AWAY = "made anew", "renamed away"
CHANGES = (
    WROTE_WHOLE, WROTE_MORE, WROTE_PART, EMPTIED, UNLINKED, MOVED, REMOVED,
    *OF_FOLDERS, *OF_SHARED_FILES, *OF_LOST_NAMES,
)  # fmt: skip
# What the other nodes do to their copies as well, and what is told in its place if it comes late.
CLEARING = {EMPTIED: WROTE_WHOLE, UNLINKED: REMOVED, MOVED: REMOVED}
# For node 0, where a script sees only that node's part of a file.
HAS_PART = "has a part"  # after a launch
MAY_USE_PART = "may use its part"  # before the next, as a rank may read back what it wrote

# What cannot work without a shared directory. The head judges it.
READ_STALE, RENAMED_STALE = "read", "renamed"
USED_PART = "used part"  # it read or renamed its part as if that were the whole file
SHARED_POINTER, APPENDED = "shared pointer", "appended"
OMPIO_FIRST, OMPIO_OTHER = "ompio first", "ompio other"  # by the rank among those that open a file
UNWATCHED = "unwatched"  # the node used MPI-IO, but the kernel would not report on its files
FELL_BEHIND = "fell behind"  # or it has missed some changes, or no longer holds its ranks for them

# Whether the node's first rank was stopped at a deed, and whether that surely was the doer.
UNHELD, HELD, SURE = range(3)


class Deed(NamedTuple):
    kind: str
    path: str
    node: int
    writer: int = 0  # the node whose change made the copy stale
    size: int = 0  # of the copy afterwards
    target: str = ""  # its new name
    clearing: int = 0  # 1 if the file is cleared for the first time, and so on
    hold: int = UNHELD


def newest(deeds: Sequence[Deed]) -> list[Deed]:
    """Leaves out the oldest news of nodes' own files, where there are more than can be watched."""
    own = (WROTE_WHOLE, WROTE_MORE, UNLINKED, MOVED, REMOVED)
    paths = dict.fromkeys(deed.path for deed in reversed(deeds) if deed.kind in own)
    kept = set(list(paths)[:MOST_WATCHED])
    return [deed for deed in deeds if deed.kind not in own or deed.path in kept]
