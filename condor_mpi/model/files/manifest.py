"""What nodes owe the job's directory, one entry a file, folder or link."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from condor_mpi.model.tuples import NamedTuple

FORMAT = 2
FILE, FOLDER, LINK = "file", "folder", "link"
MOST_FILES = 1_000_000  # on one node
_FIELDS_OF_FORMAT_1 = 10


class Entry(NamedTuple):
    source: str  # on the node, relative to its working directory
    name: str  # on the access point, relative to the job's directory
    kind: str
    size: int
    mode: int
    mtime: int
    node: int
    sha256: str = ""  # empty until the file has been read
    target: str = ""  # of a link
    displaces: str = ""  # the name that an earlier attempt's file is given first
    staged: str = ""  # where on the access point it waits for its name
    base: str = ""  # the SHA-256 of the file that the node was sent at this path
    renewed: bool = False  # the program put another file in the place of that one
    truncated: bool = False  # or it plainly threw that one's bytes away
    own_mode: bool = False  # the program chose the mode
    holes: Sequence[int] = ()  # where each of its longest holes starts and ends
    copies: int = 1  # how many nodes wrote these very bytes; 0 for an input that is only listed
    shares: str = ""  # the name of a file that several nodes wrote, if this is one's part
    keep: bool = False  # the file that it replaces is always kept
    joined: bool = False  # in a job that uses MPI-IO, the node wrote into a file that another began

    def same_content(self, other: Entry) -> bool:
        if self.kind != other.kind:
            return False
        if self.kind != FILE:
            return self.target == other.target
        return self.size == other.size and (not self.size or self.sha256 == other.sha256 != "")


class OutputRules(NamedTuple):
    """What the submit file says about output."""

    listed: Sequence[str] | None = None  # `transfer_output_files`; None if it is absent
    keep_paths: bool = False  # `preserve_relative_paths`
    remaps: Sequence[tuple[str, str]] = ()
    reserved: Sequence[str] = ()  # names that the batch system writes itself
    node_remaps: Sequence[tuple[int, Sequence[tuple[str, str]]]] = ()  # in place of `remaps`


def encode_manifest(entries: Iterable[Entry]) -> Iterator[bytes]:
    """In pieces, as a whole one can be large."""
    yield b'{"format": %d, "entries": [' % FORMAT
    later = list(Entry._field_defaults.items())[_FIELDS_OF_FORMAT_1 - len(Entry._fields) :]
    for number, entry in enumerate(entries):
        row = entry._asdict()
        for field, default in later:
            if row[field] in (default, []):
                del row[field]
        yield b",\n"[not number :] + json.dumps(row).encode()
    yield b"\n]}\n"


def decode_manifest(data: bytes) -> list[Entry]:
    """Raises ValueError unless this is a whole manifest in a format that we know."""
    try:
        manifest = json.loads(data, object_hook=lambda row: _entry(row) if "kind" in row else row)
        if manifest["format"] not in (1, FORMAT):
            raise ValueError(f"format {manifest['format']} is from a later release")
        if not all(isinstance(entry, Entry) for entry in manifest["entries"]):
            raise TypeError
        return list(manifest["entries"])
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("it is not a manifest") from error


def _entry(row: dict[str, Any]) -> Entry:
    row["holes"] = tuple(map(int, row.get("holes", ())))
    entry = Entry(**{field: row[field] for field in Entry._fields if field in row})
    if list(map(type, entry)) != list(map(type, Entry("", "", "", 0, 0, 0, 0))):
        raise TypeError
    return entry


def manifest_digest(entries: Iterable[Entry]) -> str:
    """Identifies a manifest. Checksums are left out, as most are learnt during the upload."""
    digest = hashlib.sha256(b"[")
    for number, entry in enumerate(entries):
        row = entry._replace(sha256="")[:_FIELDS_OF_FORMAT_1]
        digest.update(b", " * bool(number) + json.dumps(row).encode())
    digest.update(b"]")
    return digest.hexdigest()
