"""An array's values, and the folders that are named after them."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from condor_mpi.model.errors import UsageError
from condor_mpi.model.files.paths import RECORDS
from condor_mpi.model.values import shown

PLACEHOLDER = "{}"
MOST_TASKS, _LONGEST_VALUE, _LONGEST_FOLDER = 10_000, 4000, 100
_RANGE = re.compile(r"(-?\d{1,18}) *- *(-?\d{1,18})(?: *: *(\d{1,18}))?", re.ASCII)
_IN_A_FILE = "values that must stay as they are go in a file, one on each line: --array @FILE."


def _range(item: str) -> Iterator[str]:
    """Yield the values of a range, or else the item itself. Leading zeros keep their width."""
    if re.fullmatch(r"[\d:-]+%\d+", item):
        raise UsageError(f"--array {item}: Slurm's % is --max-running here.")
    if re.fullmatch(r"[\d.]+-[\d.]+(:[\d.]+)?", item) and "." in item:
        raise UsageError(f"--array {item}: a range takes whole numbers.", next_step=_IN_A_FILE)
    if re.fullmatch(r"\{?\d+((\.\.|:|\s+)\d+)+\}?|\d+-\d*:?", item) and not _RANGE.fullmatch(item):
        message = f"--array {shown(item[:40])}: write a list as 1,2,3 and a range as 1-10."
        raise UsageError(message, next_step=_IN_A_FILE)
    if not (found := _RANGE.fullmatch(item)):
        yield item
        return
    first, last, step = int(found[1]), int(found[2]), int(found[3] or 1)
    if first > last or not step:
        raise UsageError(f"--array {item}: that range is empty.", next_step=_IN_A_FILE)
    width = len(found[1]) * found[1].startswith("0")
    yield from (str(number).zfill(width) for number in range(first, last + 1, step))


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            while line := file.readline(_LONGEST_VALUE + 2):
                yield from filter(None, [os.fsdecode(line.strip().encode())])  # as if it were typed
    except OSError as error:
        raise UsageError(f"--array @{shown(path.name)}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"--array @{shown(path.name)}: save it as UTF-8 text.") from None


def parse(given: str | Iterable[object], directory: Path) -> list[str]:
    """Return the values of a text such as `300,350`, `1-100`, `0-90:10` or `@FILE`.

    Anything but a text holds the values themselves.
    """
    found: Iterable[str] = map(str, given)
    if isinstance(given, str) and (text := given.strip()).startswith("@"):
        found = _lines(directory / text[1:])
    elif isinstance(given, str):
        items = filter(None, map(str.strip, given.split(",")))
        found = (value for item in items for value in _range(item))
    values = list(islice(found, MOST_TASKS + 1))
    if not values:
        raise UsageError("the array has no values.", next_step="give some, as in --array 1-10.")
    if len(values) > MOST_TASKS:
        raise UsageError(
            f"an array may have {MOST_TASKS:,} values, and this one has more.",
            next_step="split it, or let each task do several.",
        )
    for value, count in Counter(values).items():
        if count > 1:
            raise UsageError(f"the array has the value {shown(value)} more than once.")
        if value in ("", ":") or len(value) > _LONGEST_VALUE or "\0" in value:
            raise UsageError(f"{shown(value[:40])} cannot be a value of an array.")
    return values


def check_pattern(pattern: str) -> None:
    names = os.path.normpath(pattern).split("/")
    if PLACEHOLDER not in "/".join(names) or {"", "..", RECORDS}.intersection(names):
        raise UsageError(
            f"--task-dir {shown(pattern)}: give a path below this directory that has {{}} in it.",
            next_step="write it like runs/T{}. Tasks that shared a folder would overwrite files.",
        )
    if re.search(r"[$,\"\\\n]", pattern):
        raise UsageError(f"--task-dir {shown(pattern)}: leave out $, commas, quotes and \\.")


def folders(values: Sequence[str], pattern: str) -> list[str]:
    """Name a folder for each value. The names differ even where letter case is ignored."""
    found, taken = [], Counter[str]()
    for value in values:
        name = re.sub(r"[^\w.+=@-]+", "_", value).strip("._") or "_"
        name = os.fsencode(name)[:_LONGEST_FOLDER].decode(errors="ignore")
        taken[name.lower()] += 1
        name += f"~{taken[name.lower()]}" * (taken[name.lower()] > 1)
        found.append(os.path.normpath(pattern.replace(PLACEHOLDER, name)))
    return found
