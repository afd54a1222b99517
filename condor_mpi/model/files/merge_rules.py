"""What it means that several nodes have written different bytes to one file.

Each node's copy is a *part*. The *base* is the file that they were all sent. Where the parts can
be read in two ways with different results, they *clash*. `judge` gives one of the verdicts below.
Those in MERGES make one file, SEPARATE delivers each part by itself, and the rest are clashes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.hints import Callable

SEPARATE = "each wrote the whole file"
TAILS = "each appended to the file"
ON_BASE = "each changed other bytes of the file"
ON_ZEROS = "each wrote other bytes of a new file"
OVERLAP = "they wrote different bytes to the same place"
TRUNCATED = "one truncated it while another wrote into it"
OUTDATED = "one cleared it, and the others may still have had their older bytes"
ZEROED = "they may have truncated it, or have written zeros into it"
REWRITTEN = "each may have written the whole text anew"
NO_BASE = "the file that they were sent has changed meanwhile"
MERGES = (TAILS, ON_BASE, ON_ZEROS)

_NONZERO = bytes([0, *[255] * 255])
_ZEROS_BY_CHANCE = 3  # so many at the start of a new file do not show a write at an offset
_TEXT = bytes(range(7, 256))


def _number(data: bytes) -> int:
    """Python has no faster way to work on all bytes at once than as one number."""
    return int.from_bytes(data, "little")


def _nonzero(number: int, size: int) -> int:
    """A mask with 255 in each byte where `number` has a byte that is not zero."""
    return _number(number.to_bytes(size, "little").translate(_NONZERO))


def _span(start: int, end: int, size: int) -> int:
    """A mask with 255 in the bytes from `start` to `end`, within a block of `size` bytes."""
    start, end = max(0, start), min(end, size)
    return (1 << 8 * end) - (1 << 8 * start) if start < end else 0


def holes_of(part: Entry) -> Iterable[tuple[int, int]]:
    return zip(part.holes[::2], part.holes[1::2])


class Overlay:
    """Lays the parts' changes over the base, block by block, and notes what that shows.

    Beyond the base's end, and where there is no base, a change is a byte that is not zero.
    """

    def __init__(self, parts: Sequence[Entry], base_size: int = 0) -> None:
        self._parts, self.base_size = parts, base_size
        self._still_zero = set(range(len(parts)))  # parts with only zeros since the base's end
        self.clash = False
        self.changed: set[int] = set()  # the parts that differ from the base within its length
        self.zeroed: set[int] = set()  # parts with a zero over the base's data, or at their start
        self.erased = False  # some part has a zero over the base's data
        # True if a truncated part still has the base's data where another has written new data.
        # That part was then truncated only to its own length.
        self.survived = False
        self.is_text = False  # the base starts with lines of text
        # The rest is about the bytes beyond the base's end. `gaps` says that a part has left room
        # for another's data, or has joined a file that another began.
        self.gaps = any(part.holes and part.holes[-1] > base_size for part in parts)
        self.gaps = self.gaps or any(part.joined for part in parts)
        self.joined_data = False  # a part put binary data into a file that another began
        self.data_in_hole = False  # a part has data where another has a hole
        self.data_in_lead = False  # a part has data where another has had only zeros so far

    @property
    def shared(self) -> bool:
        """Whether the nodes plainly wrote at offsets, and not each from the start."""
        return self.data_in_hole or self.data_in_lead or self.joined_data

    @property
    def settled(self) -> bool:
        """Whether later blocks can no longer change the verdict on a new file."""
        open_ = self._still_zero or any(part.holes for part in self._parts)
        return not self.base_size and self.clash and (self.shared or not open_)

    def add(self, offset: int, size: int, base: bytes, blocks: Iterable[bytes]) -> bytes:
        """Merge the parts' `blocks` at `offset`, and return the result.

        A part's block may lack zeros at its end.
        """
        old, beyond = _number(base), _span(self.base_size - offset, size, size)
        old_data = _nonzero(old, size) if old else 0
        changes = changed = zeros = holes = lead = long_lead = last_zeros = kept = new_data = 0
        if not offset:
            self.is_text = b"\n" in base and not base.translate(None, _TEXT)
        for number, (part, block) in enumerate(zip(self._parts, blocks)):
            new, extent = _number(block), _span(0, part.size - offset, size)
            data, own = _nonzero(new, size) if new else 0, (new ^ old) & extent
            mask = _nonzero(own, size) if old else data
            self.clash = self.clash or bool((changes ^ own) & changed & mask)
            changes, changed = changes | own, changed | mask
            kept |= old_data & extent & ~mask if part.rewritten else 0
            new_data |= mask & data
            if part.joined and not self.joined_data:
                self.joined_data = bool(block.translate(None, _TEXT))
            blank = extent ^ data
            zeros |= blank
            if mask & beyond != mask:
                self.changed.add(number)
            self.erased = self.erased or bool(blank & old_data)
            if blank & old_data or (not offset and blank & 255):
                self.zeroed.add(number)
            if part.joined and part.size not in part.holes[-1:]:  # so it wrote its last byte
                last_zeros |= blank & _span(part.size - offset - 1, part.size - offset, size)
            for start, end in holes_of(part):
                holes |= _span(start - offset, end - offset, size)
            if number in self._still_zero:
                first = data & beyond & -(data & beyond)
                lead |= (own_lead := (first - 1 if first else extent) & beyond)
                if offset or self.base_size or own_lead.bit_length() > 8 * _ZEROS_BY_CHANCE:
                    long_lead |= own_lead
                if first or part.size <= offset + size:
                    self._still_zero.remove(number)
        self.survived = self.survived or bool(kept & new_data)
        self.clash = self.clash or bool(last_zeros & changed)
        self.gaps = self.gaps or bool(lead or zeros & changed & beyond)
        self.data_in_hole = self.data_in_hole or bool(holes & changed & beyond)
        self.data_in_lead = self.data_in_lead or bool(long_lead & changed)
        return (old ^ changes).to_bytes(size, "little")


def judge(
    parts: Sequence[Entry],
    on_zeros: Callable[[], Overlay],
    on_base: Callable[[], Overlay | None],
    were_separate: bool,
) -> str:
    """Return the verdict on one file's parts.

    `on_zeros` reads the parts and lays them over an empty file. `on_base` lays them over the base,
    or gives None if the base cannot be found. `were_separate` says that an earlier job has left
    such parts under names of their own.
    """
    verdict = _judge_bytes(parts, on_zeros, on_base, were_separate)
    some_are_outdated = len({part.outdated for part in parts}) > 1
    return OUTDATED if verdict in MERGES and some_are_outdated else verdict


def _judge_bytes(
    parts: Sequence[Entry],
    on_zeros: Callable[[], Overlay],
    on_base: Callable[[], Overlay | None],
    were_separate: bool,
) -> str:
    if len({part.base for part in parts}) > 1:  # the nodes were sent different files
        return SEPARATE
    if len(parts) == 1:  # several nodes have written the same bytes
        if not (grown := on_base()):
            return NO_BASE
        # Only in a text does growth count as appending, and not as one shared write.
        return TAILS if grown.is_text and not (grown.changed or grown.gaps) else SEPARATE
    if not parts[0].base or all(part.truncated and not part.renewed for part in parts):
        return _judge_new(on_zeros())
    base = on_base()
    may_be_whole = all(part.renewed or not part.truncated for part in parts)
    if base and not base.changed and may_be_whole and min(p.size for p in parts) >= base.base_size:
        if base.gaps and not base.clash:
            return ON_BASE
        if were_separate and any(part.size == base.base_size for part in parts):
            return SEPARATE
        return OVERLAP if base.shared else TAILS
    truncated = {number for number, part in enumerate(parts) if part.truncated}
    if len(truncated) == len(parts):
        return _judge_new(on_zeros())
    if base and len(truncated | base.zeroed) == len(parts) and _judge_new(on_zeros()) == ON_ZEROS:
        if truncated or base.clash:
            return ON_ZEROS
        return ZEROED if base.erased else ON_BASE  # then both readings give the same file
    if were_separate:
        return SEPARATE
    if not base or truncated:
        return TRUNCATED if base else NO_BASE
    if base.is_text and all(part.rewritten for part in parts):
        return REWRITTEN
    if base.clash:
        return OVERLAP
    # A part's zeros may be what a truncation left, under bytes that another node wrote just as
    # before.
    in_doubt = any(parts[number].rewritten for number in base.zeroed) and not base.survived
    return TRUNCATED if in_doubt else ON_BASE


def _judge_new(overlay: Overlay) -> str:
    """The verdict on parts that all began as an empty file."""
    if overlay.gaps and not overlay.clash:
        return ON_ZEROS
    return OVERLAP if overlay.shared else SEPARATE
