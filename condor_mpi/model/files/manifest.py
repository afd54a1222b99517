"""What nodes owe the job's directory, one entry a file, folder or link."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence

from condor_mpi.model.tuples import NamedTuple

FORMAT = 1
FILE, FOLDER, LINK = "file", "folder", "link"
MOST_FILES = 1_000_000  # on one node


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


def encode_manifest(entries: Iterable[Entry]) -> bytes:
    lines = ",\n".join(json.dumps(entry._asdict()) for entry in entries)
    return f'{{"format": {FORMAT}, "entries": [\n{lines}\n]}}\n'.encode()


def decode_manifest(data: bytes) -> list[Entry]:
    """Raises ValueError unless this is a whole manifest in a format that we know."""
    try:
        manifest = json.loads(data)
        if manifest["format"] != FORMAT:
            raise ValueError(f"format {manifest['format']} is from a later release")
        return [Entry(*(row[field] for field in Entry._fields)) for row in manifest["entries"]]
    except (KeyError, TypeError) as error:
        raise ValueError("it is not a manifest") from error


def manifest_digest(entries: Iterable[Entry]) -> str:
    """Identifies a manifest. Checksums are left out, as most are learnt during the upload."""
    rows = [entry._replace(sha256="") for entry in entries]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()
