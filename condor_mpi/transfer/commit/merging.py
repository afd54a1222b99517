"""Make one staged file of the staged parts that several nodes wrote.

A *part* is one node's copy of the file. The *base* is the input that all those nodes were sent.
`merge_rules` decides whether the parts can be merged.
"""

from __future__ import annotations

import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain

from condor_mpi.model.files import hashing, merge_rules
from condor_mpi.model.files.commit_rules import Merged
from condor_mpi.model.files.entries import gather
from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.files.manifest import Entry, decode_manifest, merge_digest
from condor_mpi.model.files.merge_rules import Overlay
from condor_mpi.model.files.naming import carriable, renamed
from condor_mpi.model.files.paths import RECORDS, RecordPaths
from condor_mpi.model.hints import Callable
from condor_mpi.model.values import plural, shown, some
from condor_mpi.process import threads
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.commit import checksum_lists

_BLOCK = 1 << 20


def merge_all(
    files: FileSystem, paths: RecordPaths, entries: Sequence[Entry], step: Callable[[], None]
) -> Merged:
    """Merge each file that has parts, and return the entries as they then stand.

    No part is changed, so this can be repeated. Parts that clash keep their `shares`.
    """
    shared: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.shares:
            shared.setdefault(entry.shares, []).append(entry)
    result: list[Entry] = []
    separate: list[str] = []
    spent: list[str] = []
    notes, clashes, sums, written = [], [], [], []
    for name, parts in shared.items():
        file = _SharedFile(files, parts, step)
        verdict, nodes = file.judge(), some(part.node for part in parts)
        if (more := sum(part.copies - 1 for part in parts)) > 0:
            nodes += f" and {plural(more, 'other')}"
        place = "in the run record" if parts[0].staged.startswith(f"{RECORDS}/") else "kept"
        where = f"Each node's part is {place}: {some(shown(p.staged) for p in parts)}"
        if verdict == merge_rules.SEPARATE:
            result += (
                part._replace(shares="", keep=part.keep or bool(part.base)) for part in parts
            )
            separate += (renamed(name, part) for part in parts[1:])
            if not parts[1:]:
                notes.append(
                    f"several nodes wrote the same bytes, and one copy arrives: {shown(name)}."
                )
        elif verdict in merge_rules.MERGES:
            result.append(file.write(verdict, paths.partial_prefix))
            sums += [result[-1].sha256] * (verdict != merge_rules.TAILS)
            written.append(merge_digest(parts, result[-1].sha256))
            notes.append(f"{shown(name)} was merged from nodes {nodes}, as {verdict}.")
            if verdict == merge_rules.ON_ZEROS and not file.on_zeros().data_in_hole:
                notes[-1] += f" {where}."
            else:
                spent += (part.staged for part in parts)
        else:
            result += parts
            text = f"{shown(name)} was written on nodes {nodes}, and cannot be merged: {verdict}."
            if verdict == merge_rules.TRUNCATED:
                text += "\nIf the program need not read the older file, move that away first."
            if verdict == merge_rules.OUTDATED:
                text += "\nLet rank 0 clear it while no rank has it open, or use --shared-fs."
            clashes.append(f"{text}\n{where}.")
    checksum_lists.add(files, paths, checksum_lists.MERGED, sums)
    checksum_lists.add(files, paths, checksum_lists.WRITTEN, written)
    if len(notes) > 5:
        notes[5:] = [f"the same goes for {plural(len(notes) - 5, 'more file')}."]
    notes += [f"warning: {some(separate, 5)}."] if separate else []
    unshared = (entry for entry in entries if not entry.shares)
    return Merged(gather(chain(unshared, result)), notes, clashes, spent)


def _end_of_data(part: Entry, offset: int) -> int:
    """Up to where the block at `offset` must be read."""
    end = min(offset + _BLOCK, part.size)
    hollow = any(start <= offset and end <= stop for start, stop in merge_rules.holes_of(part))
    return offset if hollow else end


class _SharedFile:
    def __init__(self, files: FileSystem, parts: Sequence[Entry], step: Callable[[], None]) -> None:
        self._files, self._parts, self._step, self._name = files, parts, step, parts[0].shares
        self._size = max(part.size for part in parts)
        self.on_zeros = cache(lambda: self._overlay(0))

    def judge(self) -> str:
        def on_base() -> Overlay | None:
            return self._overlay(self._base[1]) if self._base else None

        if not (self._parts[1:] or self._base_in_a_part):  # the same bytes, and not appended
            return merge_rules.SEPARATE
        siblings = (whole_files.stat_or_none(self._files, part.name) for part in self._parts[1:])
        return merge_rules.judge(self._parts, self.on_zeros, on_base, any(siblings))

    @cached_property
    def _base(self) -> tuple[str, int] | None:
        """The base's path and size on the access point, as the nodes keep no copy of it."""
        first = self._parts[0]
        # The file of that name is newer than parts from a checkpoint.
        if any(part.overrides for part in self._parts) and self._base_in_a_part:
            return self._base_in_a_part
        for path in self._places_of_base() if first.base else ():
            self._step()
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                with whole_files.closing(self._files.open(path, "r")) as file:
                    found = file.opened
                regular = stat.S_ISREG(found.mode)
                if regular and whole_files.checksum(self._files, path) == first.base:
                    return path, found.size
        return self._base_in_a_part if first.base and not self._name_was_base() else None

    @cached_property
    def _base_in_a_part(self) -> tuple[str, int] | None:
        """The path of a part that begins with the base, and the base's size."""
        first = self._parts[0]
        for part in self._parts:
            self._step()
            if whole_files.checksum(self._files, part.staged, first.base_size) == first.base:
                return part.staged, first.base_size
        return None

    def _name_was_base(self) -> bool:
        """Whether a file has this name and was the input. A task's output has its own folder."""
        name = self._name
        is_in_folder = name.endswith(f"/{self._parts[0].source}") and carriable(name) == name
        return not is_in_folder and bool(whole_files.stat_or_none(self._files, name))

    def _places_of_base(self) -> Iterator[str]:
        """Where the base may be: under either of its names, or among replaced and saved files.

        Parts from a checkpoint can be older than the file that their job has put in place.
        """
        yield from dict.fromkeys((self._name, carriable(self._parts[0].source)))
        jobs = sorted(whole_files.names_in(self._files, RECORDS), reverse=True)
        yield from (f"{RecordPaths(job).replaced}/{carriable(self._name)}" for job in jobs)
        for folder in (RecordPaths(job).checkpoints for job in jobs):
            for number in whole_files.names_in(self._files, folder):
                saved = []
                with suppress(ValueError, PermissionError):
                    data = whole_files.read_file(self._files, f"{folder}/{number}/manifest.json")
                    saved = decode_manifest(data)
                yield from (entry.name for entry in saved if entry.sha256 == self._parts[0].base)

    def _read(self, path: str, start: int, end: int) -> bytes:
        """Read a span of a file. It is opened anew, as thousands of parts cannot all stay open."""
        threads.check()
        self._step()
        data = b""
        if start < end:
            with whole_files.closing(self._files.open(path, "r")) as file:
                file.seek(start)
                while len(data) < end - start:
                    if not (piece := file.read(end - start - len(data))):
                        raise OSError(0, f"{shown(path)} has shrunk")
                    data += piece
        return data

    def _blocks(self, overlay: Overlay, base_size: int) -> Iterator[bytes]:
        path = self._base[0] if base_size and self._base else ""
        for offset in range(0, self._size, _BLOCK):
            base = self._read(path, offset, min(offset + _BLOCK, base_size))
            size = max(len(base), min(_BLOCK, self._size - offset))
            ends = [_end_of_data(part, offset) for part in self._parts]
            if base or max(ends) > offset:
                blocks = (self._read(p.staged, offset, end) for p, end in zip(self._parts, ends))
                yield overlay.add(offset, size, base, blocks)
            else:
                yield bytes(size)

    def _overlay(self, base_size: int) -> Overlay:
        overlay = Overlay(self._parts, base_size)
        for _ in self._blocks(overlay, base_size):
            if overlay.settled:
                break
        return overlay

    def _tails(self, base_size: int) -> Iterator[bytes]:
        spans = [(self._parts[0].staged, 0, base_size)]
        spans += ((p.staged, base_size, p.size) for p in self._parts for _ in range(p.copies))
        for path, start, end in spans:
            for offset in range(start, end, _BLOCK):
                yield self._read(path, offset, min(offset + _BLOCK, end))

    def write(self, verdict: str, partial_prefix: str) -> Entry:
        first, files = self._parts[0], self._files
        base_size = self._base[1] if verdict != merge_rules.ON_ZEROS and self._base else 0
        size, pieces = self._size, self._blocks(Overlay(self._parts, base_size), base_size)
        if verdict == merge_rules.TAILS:
            size = base_size + sum((part.size - base_size) * part.copies for part in self._parts)
            pieces = self._tails(base_size)
        folder = posixpath.dirname(first.staged)
        label = hashing.sha256(shown(self._name).encode()).hexdigest()[:16]
        partial = posixpath.join(folder, f"{partial_prefix}{label}")
        digest, written = hashing.sha256(), 0
        with whole_files.closing(files.open(partial, "wct", first.mode | 0o600)) as file:
            for piece in pieces:
                digest.update(piece)
                written += len(piece)
                whole_files.write_sparse(file, piece, is_last=written == size)
        merged = first._replace(
            size=size,
            mtime=max(part.mtime for part in self._parts),
            sha256=digest.hexdigest(),
            staged=posixpath.join(folder, f".merged-{label}"),
            holes=(),
            copies=sum(part.copies for part in self._parts),
            shares="",
            keep=True,
        )
        if files.stat(partial).size != size:
            raise OSError(0, f"{shown(self._name)} was changed while it was being merged")
        with suppress(PermissionError):  # some file systems take neither times nor modes
            files.utime(partial, merged.mtime)
            files.chmod(partial, merged.mode)
        files.rename(partial, merged.staged)
        return merged
