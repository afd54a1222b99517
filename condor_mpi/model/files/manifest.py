"""The *manifest*: the list of files, folders and links that the nodes must deliver.

It has one `Entry` for each. Checkpoints and other transfers describe their files in the same way.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from condor_mpi.lean import json
from condor_mpi.model.files import hashing
from condor_mpi.model.hints import Any
from condor_mpi.model.tuples import NamedTuple

FORMAT = 2
FILE, FOLDER, LINK = "file", "folder", "link"
GONE = "gone"  # the kind of an entry that stands for a removal
MOST_FILES = 1_000_000  # on one node


class Entry(NamedTuple):
    """One file, folder or link. A file's *base* is the input that the node was sent at its path."""

    source: str  # on the node, relative to its working directory
    name: str  # on the access point, relative to the job's directory
    kind: str
    size: int
    mode: int
    mtime: int
    node: int
    sha256: str = ""  # empty until the file has been read
    target: str = ""  # a link's target; in a checkpoint, also an earlier hard link to this file
    displaces: str = ""  # an earlier attempt's file of this name is first renamed to this
    staged: str = ""  # where on the access point it waits for its name
    arrived: bool = False  # it is known to have been staged whole, whatever became of it since
    base: str = ""  # the SHA-256 of the base, if there is one
    renewed: bool = False  # the program put another file in the place of the base
    truncated: bool = False  # the program replaced the base, or plainly threw its bytes away
    own_mode: bool = False  # the program chose the mode
    holes: Sequence[int] = ()  # where each of its longest holes starts and ends
    copies: int = 1  # how many nodes wrote these very bytes; 0 for an input that is only listed
    shares: str = ""  # the name of a file that several nodes wrote, if this is one's part
    keep: bool = False  # the file that it replaces is always kept
    joined: bool = False  # in a job that uses MPI-IO, the node wrote into a file that another began
    rewritten: bool = False  # an input was truncated, though perhaps only to its own length
    extended: bool = False  # an input has grown, and surely was never truncated
    outdated: bool = False  # another node has cleared the file, and this copy did not follow
    overrides: bool = False  # it comes from a checkpoint, and takes the place of any input
    base_size: int = 0  # the length of the file that `base` stands for
    through: str = ""  # the link that led to `name`, unless something else led there too

    @property
    def is_unchanged_input(self) -> bool:
        return self.sha256 == self.base != "" and not (self.own_mode or self.target)

    def same_content(self, other: Entry) -> bool:
        if self.kind != other.kind:
            return False
        if self.kind != FILE:
            return self.target == other.target
        return self.size == other.size and (not self.size or self.sha256 == other.sha256 != "")


_FORMAT_1 = Entry._fields[:10]
_LATER = [(Entry._fields.index(f), f, Entry._field_defaults[f]) for f in Entry._fields[10:]]
_USUAL_END = tuple(default for _, _, default in _LATER[2:])  # all that follows `arrived`


class OutputRules(NamedTuple):
    """What the submit file says about output."""

    listed: Sequence[str] | None = None  # `transfer_output_files`; None if it is absent
    keep_paths: bool = False  # `preserve_relative_paths`
    remaps: Sequence[tuple[str, str]] = ()  # `transfer_output_remaps`: old and new names
    reserved: Sequence[str] = ()  # names that the batch system writes itself
    # By node, in place of `remaps`.
    node_remaps: Sequence[tuple[int, Sequence[tuple[str, str]]]] = ()


def encode_manifest(entries: Iterable[Entry]) -> Iterator[bytes]:
    """Yield the manifest's JSON in pieces, as the whole can be large."""
    yield b'{"format": %d, "entries": [' % FORMAT
    for number, block in enumerate(_in_blocks(map(_row, entries))):
        # Inside a JSON string a quote is escaped, so this finds only the starts of rows.
        yield b",\n"[not number :] + block.replace(b'}, {"source"', b'},\n{"source"')
    yield b"\n]}\n"


def _row(entry: Entry) -> dict[str, object]:
    row = dict(zip(_FORMAT_1, entry))
    for place, field, default in _LATER[:2] if entry[12:] == _USUAL_END else _LATER:
        if entry[place] != default and entry[place] != []:
            row[field] = entry[place]
    return row


def _in_blocks(rows: Iterator[object]) -> Iterator[bytes]:
    """JSON for many rows at a time, which is much faster than for each."""
    while block := list(islice(rows, 500)):
        yield json.dumps(block)[1:-1].encode()


def decode_manifest(data: bytes) -> list[Entry]:
    """Raises ValueError unless this is a whole manifest in a format that we know."""
    try:
        manifest = json.loads(data, object_hook=lambda row: entry_of(row) if "kind" in row else row)
        if manifest["format"] not in (1, FORMAT):
            raise ValueError(f"format {manifest['format']} is from a later release")
        if not all(isinstance(entry, Entry) for entry in manifest["entries"]):
            raise TypeError
        return list(manifest["entries"])
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("it is not a manifest") from error


def entry_of(row: dict[str, Any]) -> Entry:
    """Make an entry from a row of JSON that any release has written."""
    row["holes"] = tuple(map(int, row.get("holes", ())))
    entry = Entry(**{field: row[field] for field in Entry._fields if field in row})
    if list(map(type, entry)) != list(map(type, Entry("", "", "", 0, 0, 0, 0))):
        raise TypeError
    return entry


def changes_of(entries: Iterable[Entry]) -> list[str]:
    """A line `OLD>NEW`, of two checksums, for each of these that is a changed input."""
    return [f"{e.base}>{e.sha256}" for e in entries if e.base and e.sha256 != e.base]


def merge_digest(parts: Iterable[Entry], result: str) -> str:
    """Identifies one merge, by the checksum of each node's part and that of its result."""
    sums = sorted(p.sha256 for p in parts if p.sha256 != p.base for _ in range(p.copies))
    return hashing.sha256(" ".join((*sums, result)).encode()).hexdigest()


def manifest_digest(entries: Iterable[Entry]) -> str:
    """Identifies a manifest. Checksums are left out, as most are learnt during the upload."""
    digest = hashing.sha256()  # a short start would choose the slow code for a long list
    digest.update(b"[")
    rows = ((*entry[:7], "", entry.target, entry.displaces) for entry in entries)
    for number, block in enumerate(_in_blocks(rows)):
        digest.update(b", " * bool(number) + block)
    digest.update(b"]")
    return digest.hexdigest()
