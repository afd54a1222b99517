"""Long lists of entries, held compressed. As objects, 100,000 of them take 50 MB."""

from __future__ import annotations

import heapq
import marshal
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from operator import attrgetter

from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.hints import Any, Callable

LONGEST_PLAIN = 20_000
MARSHAL_VERSION = 4  # every Python that we run on reads and writes it
_IN_A_BLOCK = 500
_as_entry = partial(tuple.__new__, Entry)


class PackedEntries(Sequence[Entry]):
    """A list of entries in compressed blocks. It is quick to read in order, and slow at random."""

    def __init__(self, length: int, blocks: Sequence[bytes]) -> None:
        self._length, self.blocks = length, blocks
        self._open: tuple[int, list[Entry]] = -1, []

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> PackedEntries:
        if isinstance(entries, cls):
            return entries
        rows, length, blocks = map(tuple, entries), 0, []
        while block := list(islice(rows, _IN_A_BLOCK)):
            blocks.append(zlib.compress(marshal.dumps(block, MARSHAL_VERSION), 1))
            length += len(block)
        return cls(length, blocks)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Entry]:
        return chain.from_iterable(map(_unpacked, self.blocks))

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [self[each] for each in range(self._length)[number]]
        block, place = divmod(range(self._length)[number], _IN_A_BLOCK)
        if (opened := self._open)[0] != block:
            opened = self._open = block, _unpacked(self.blocks[block])
        return opened[1][place]


def _unpacked(block: bytes) -> list[Entry]:
    return list(map(_as_entry, marshal.loads(zlib.decompress(block))))


def gather(entries: Iterable[Entry]) -> Sequence[Entry]:
    """Like `list`, but a long one is packed."""
    rest = iter(entries)
    start = list(islice(rest, LONGEST_PLAIN + 1))
    return start if len(start) <= LONGEST_PLAIN else PackedEntries.of(chain(start, rest))


def in_order(entries: Sequence[Entry], key: Callable[[Entry], Any]) -> Sequence[Entry]:
    """Like `sorted`. A long list is sorted in parts, which are then merged."""
    if len(entries) <= LONGEST_PLAIN:
        return sorted(entries, key=key)
    rest, parts = iter(entries), []
    while part := sorted(islice(rest, LONGEST_PLAIN), key=key):
        parts.append(PackedEntries.of(part))
    return PackedEntries.of(heapq.merge(*parts, key=key))


def by_node(entries: Iterable[Entry]) -> dict[int, Sequence[Entry]]:
    nodes = groupby(in_order(gather(entries), attrgetter("node")), attrgetter("node"))
    return {node: gather(share) for node, share in nodes}
