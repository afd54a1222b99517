"""What a shell's `ulimit` and `umask` set, and its children inherit."""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.model.tuples import NamedTuple

UNLIMITED = -1
# The size of a core file that `submit` allows without --core-files. That is enough to get a small
# program's stack, and cannot fill a disk.
SMALL_CORE = 128 << 20


class Limits(NamedTuple):
    """Resource limits and a umask for a process. Whatever is left out here stays as it is."""

    resources: Sequence[Sequence[int]] = ()  # each limit's number, soft value and hard value
    umask: int | None = None

    def since(self, earlier: Limits) -> Limits:
        """Only the limits that differ from `earlier`."""
        same = set(map(tuple, earlier.resources))
        changed = [one for one in self.resources if tuple(one) not in same]
        return Limits(changed, None if self.umask == earlier.umask else self.umask)

    def then(self, later: Limits) -> Limits:
        resources = {one[0]: one for one in (*self.resources, *later.resources)}
        return Limits(list(resources.values()), self.umask if later.umask is None else later.umask)


def parse_limits(table: bytes, umask: int) -> Limits:
    """`table` is the text of /proc/PID/limits, whose rows are in the order of their numbers."""
    resources = []
    for number, row in enumerate(table.splitlines()[1:]):
        values = [word for word in row.split() if word.isdigit() or word == b"unlimited"]
        resources.append((number, *(int(word) if word.isdigit() else UNLIMITED for word in values)))
    return Limits(resources, umask)
