"""File patterns, as `--output-files`, `--exclude` and `--checkpoint` take them.

`*`, `?` and `[...]` stay within one name and `**` spans folders. A pattern with no `/` before its
end matches at any depth, and one that matches a folder takes everything in it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def has_wildcard(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def matches(path: str, patterns: Iterable[str], or_above: bool = False) -> bool:
    """With `or_above`, also true of a folder in which something may match."""
    for pattern in patterns:
        parts = [part for part in pattern.split("/") if part not in ("", ".")]
        anchored = "/" in pattern.rstrip("/")
        if _starts_with(path.split("/"), parts if anchored else ["**", *parts], or_above):
            return True
    return False


def _fits(name: str, part: str) -> bool:
    if name == part or not has_wildcard(part):
        return name == part
    from fnmatch import fnmatchcase

    return fnmatchcase(name, part)


def _starts_with(names: Sequence[str], parts: Sequence[str], or_above: bool) -> bool:
    reached = {0}  # how many names the parts so far can account for
    for part in parts:
        if or_above and len(names) in reached:
            return True
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and _fits(names[at], part)}
        if not reached:
            return False
    return True
