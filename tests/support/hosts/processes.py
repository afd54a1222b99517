"""Read a test host's process table."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Process:
    """One process; `pid` and `parent` are numbered as its host sees them."""

    host: str
    pid: int
    parent: int
    state: str
    name: str
    uid: int
    argv: list[str]
    environ: dict[str, str] = field(repr=False)


def read_processes(host: str, proc: Path) -> list[Process]:
    """List the live processes in a `/proc`; zombies are left out."""
    found = []
    for pid in sorted(int(name) for name in os.listdir(proc) if name.isdigit()):
        try:
            process = _read(host, proc / str(pid))
        except (FileNotFoundError, ProcessLookupError):
            continue
        if process.state not in "ZX":
            found.append(process)
    return found


def _read(host: str, folder: Path) -> Process:
    lines = (folder / "status").read_text(errors="replace").splitlines()
    status = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    try:
        variables = _words(folder / "environ")
    except PermissionError:  # it is exiting
        variables = []
    return Process(
        host=host,
        pid=int(folder.name),
        parent=int(status["PPid"]),
        state=status["State"][0],
        name=status["Name"],
        uid=int(status["Uid"].split()[0]),
        argv=_words(folder / "cmdline"),
        environ=dict(word.partition("=")[::2] for word in variables),
    )


def _words(path: Path) -> list[str]:
    return os.fsdecode(path.read_bytes()).split("\0")[:-1]


def descendants(processes: list[Process], ancestor: int) -> set[int]:
    family = {ancestor}
    while more := {process.pid for process in processes if process.parent in family} - family:
        family |= more
    return family - {ancestor}
