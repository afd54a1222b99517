"""Which shared libraries a program loads, read from its file: `ldd` would cost a process."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO

_LOAD, _DYNAMIC = 1, 2
_NEEDED, _STRINGS, _RPATH, _RUNPATH = 1, 5, 15, 29
_MOST_FILES = 200


def _read_dynamic(file: BinaryIO) -> list[tuple[int, str]]:
    header = file.read(64)
    if header[:5] != b"\x7fELF\x02":
        return []
    order = "<" if header[5] == 1 else ">"
    table, count = struct.unpack_from(f"{order}32xQ16xH", header)
    file.seek(table)
    segments = list(struct.iter_unpack(f"{order}I4xQQ8xQ16x", file.read(56 * count)))
    entries: list[tuple[int, int]] = []
    for kind, offset, _, size in segments:
        if kind == _DYNAMIC:
            file.seek(offset)
            entries += struct.iter_unpack(f"{order}qQ", file.read(min(size, 1 << 14)))
    strings, found = dict(entries).get(_STRINGS, -1), []
    for kind, offset, address, size in segments:
        if kind == _LOAD and address <= strings < address + size:
            for tag, value in entries:
                if tag in (_NEEDED, _RPATH, _RUNPATH):
                    file.seek(strings - address + offset + value)
                    found.append((tag, os.fsdecode(file.read(4096).partition(b"\0")[0])))
    return found


def libraries(program: str, library_path: Sequence[str]) -> Iterator[str]:
    """The names, nearest first. Nothing for a file that is not a 64-bit dynamic ELF file."""
    triplet = f"{os.uname().machine}-linux-gnu"
    system = ("/usr/local/lib", f"/usr/lib/{triplet}", "/usr/lib64", "/usr/lib")
    files, seen = [program], {"libc.so.6"}
    for path in files:
        entries = []
        with suppress(OSError, ValueError, OverflowError, struct.error), open(path, "rb") as file:
            entries = _read_dynamic(file)
        names = [name for tag, name in entries if tag == _NEEDED and name not in seen]
        seen.update(names)
        yield from names
        origin = os.path.dirname(os.path.realpath(path))
        own = {
            tag: text.replace("${ORIGIN}", origin).replace("$ORIGIN", origin).split(":")
            for tag, text in entries
        }
        folders = (*own.get(_RPATH, ()), *library_path, *own.get(_RUNPATH, ()), *system)
        for name in names if len(files) < _MOST_FILES else ():
            places = (os.path.join(folder, name) for folder in folders if folder)
            if found := next(filter(os.path.isfile, places), None):
                files.append(found)
