"""Read a submit file into statements, without losing a character of it.

A submit file has `key = value` lines, and `queue` statements that submit the job as set so far.
Each key is also a *macro*, which other values can use as `$(key)`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

QUEUE = "queue"
_ASSIGNMENT = re.compile(r"\s*(\+?[\w.]+)\s*(@?=)\s*(.*?)\s*", re.DOTALL)
_ALIASES = {
    "args": "arguments", "env": "environment", "requestcpus": "request_cpus",
    "requestmemory": "request_memory", "requestdisk": "request_disk",
    "requestgpus": "request_gpus", "node_count": "machine_count", "nodecount": "machine_count",
    "machinecount": "machine_count", "initial_dir": "initialdir", "iwd": "initialdir",
    "stdout": "output", "stderr": "error", "stdin": "input", "userlog": "log",
    "transferinputfiles": "transfer_input_files", "transferinput": "transfer_input_files",
    "transferoutputfiles": "transfer_output_files", "periodichold": "periodic_hold",
    "shouldtransferfiles": "should_transfer_files", "onexitremove": "on_exit_remove",
    "whentotransferoutput": "when_to_transfer_output", "+wantioproxy": "want_io_proxy",
    "wantioproxy": "want_io_proxy", "transferexecutable": "transfer_executable",
}  # fmt: skip


class Statement(NamedTuple):
    """One setting, queue statement, comment or other line, with the lines that continue it.

    `key` is in lower case and by its usual name. It is empty for comments and all that is unknown.
    """

    number: int  # of its first line
    lines: Sequence[str]
    key: str = ""
    value: str = ""
    spelled: str = ""  # the key as it was typed


def usual_key(spelled: str) -> str:
    """The one spelling that we use for a key which HTCondor knows by several."""
    key = re.sub(r"^my\.", "+", spelled.lower())
    return _ALIASES.get(key, key)


def statements(text: str) -> Iterator[Statement]:
    lines = text.removesuffix("\n").split("\n")
    at = 0
    while at < len(lines):
        first, joined = at, lines[at].rstrip()
        at += 1
        while joined.endswith("\\") and not _is_comment(joined) and at < len(lines):
            if not _is_comment(lines[at]):
                joined = joined[:-1] + lines[at].strip()
            at += 1
        key = value = spelled = closing = ""
        if found := _ASSIGNMENT.fullmatch(joined):
            spelled, key, value = found[1], usual_key(found[1]), found[3]
            closing = f"@{value}" if found[2] == "@=" else ""
        elif found := re.fullmatch(r"(?i)\s*queue(?:\s+(.*))?", joined):
            key, value = QUEUE, found[1] or ""
            closing = ")" if value.count("(") > value.count(")") else ""
        if closing:
            ends = (n for n in range(at, len(lines)) if lines[n].strip().startswith(closing))
            end = next(ends, len(lines))
            value = value if key == QUEUE else " ".join(line.strip() for line in lines[at:end])
            at = end + 1
        yield Statement(first + 1, lines[first:at], key, value, spelled)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def expand(value: str, macros: dict[str, str]) -> str:
    """Replace the macros that the file itself defines; the others stay as they are."""

    def replace(found: re.Match[str]) -> str:
        return macros.get(usual_key(found[1]), found[0] if found[2] is None else found[2])

    for _ in range(8):  # a macro may name itself
        value = re.sub(r"(?<!\$)\$\(([\w.]+)(?::([^()]*))?\)", replace, value)[:100_000]
    return value
