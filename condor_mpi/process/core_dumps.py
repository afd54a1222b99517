"""Recognise the core files that Linux writes, and read whose they are."""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from functools import cache

from condor_mpi.lean import re
from condor_mpi.process import procfs

_CORE, _NOTES = 4, 4  # an ELF file's type, and a segment's
_STATUS, _MAPPED_FILES = 1, 0x46494C45  # types of notes
_MOST_NOTES = 16 << 20


@cache
def name_template() -> str:
    """How the kernel names core files. Empty if they go to a program or a host's folder."""
    setting = os.fsdecode(procfs.read("sys/kernel/core_pattern")).strip()
    return "" if setting.startswith(("|", "@")) or "/" in setting else setting


@cache
def _name_pattern() -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, re.split("%.", name_template()))) + r"(\.\d+)?")


def is_core(path: str) -> bool:
    name, template = path.rpartition("/")[2], name_template()
    if template and name.startswith(template.partition("%")[0]) and _name_pattern().fullmatch(name):
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            start = file.read(18)
            return start.startswith(b"\x7fELF") and start[16:] == struct.pack("H", _CORE)
    return False


def origin(path: str) -> tuple[int, str]:
    """The pid and the executable that a 64-bit core file names. 0 and "" where they are unknown."""
    pid, program = 0, ""
    with suppress(OSError, struct.error), open(path, "rb") as file:
        file.seek(struct.unpack_from("Q", file.read(40), 32)[0])
        kind, _, offset, _, _, size = struct.unpack("IIQQQQ", file.read(40))
        file.seek(offset)
        notes, at = file.read(min(size, _MOST_NOTES) if kind == _NOTES else 0), 0
        while at < len(notes) and not program:
            name_size, size, kind = struct.unpack_from("III", notes, at)
            at += 12 + -(-name_size // 4) * 4
            if kind == _STATUS and not pid:
                pid = struct.unpack_from("i", notes, at + 32)[0]
            elif kind == _MAPPED_FILES:
                names = at + 16 + 24 * struct.unpack_from("Q", notes, at)[0]
                program = os.fsdecode(notes[names : at + size].partition(b"\0")[0])
            at += -(-size // 4) * 4
    return pid, program
