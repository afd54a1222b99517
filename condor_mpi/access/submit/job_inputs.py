"""Decide which local files a job takes along, and what its command calls them on the nodes.

A path inside the job's directory keeps its place. Any other lands at the top, under its own name.
What HTCondor could not send is refused here, since it would restart the job instead of saying so.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Callable

from condor_mpi.access.follow.record import read_from
from condor_mpi.model.errors import NOT_FOUND, UsageError
from condor_mpi.model.files.paths import RECORDS
from condor_mpi.model.values import shown


class Inputs:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._places: dict[str, str] = {}  # by source, as it is written in the submit file
        self._first_at: dict[str, str] = {}  # the first source that lands under each top name
        self._sizes: dict[Path, int] = {}
        self.notes: list[str] = []

    @property
    def sources(self) -> list[str]:
        """Without those that travel inside a folder."""
        inside = {source for source, place in self._places.items() if source == place}
        return [
            source
            for source in self._places
            if source not in inside or inside.isdisjoint(map(str, Path(source).parents))
        ]

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    def add(self, name: str) -> None:
        """Send a file, folder or URL that the user named."""
        if re.match(r"[A-Za-z][\w+.-]*://", name):
            self._claim(name, name.rpartition("/")[2])
        elif not name or not os.path.exists(self._directory / name):
            raise UsageError(
                f"the input {shown(name)} does not exist in {self._directory}.",
                next_step="check its name. Nothing was queued.",
            )
        elif self._source(name) == ".":
            for entry in sorted(set(os.listdir(self._directory)) - {RECORDS}):
                self.add(entry)
        else:
            self._send(name)

    def localise(self, command: Sequence[str], may_appear: bool) -> list[str]:
        """Send what the command names, and return it as the nodes must spell it.

        With `may_appear`, a setup script could still make the program.
        """
        program = command[0]
        if not may_appear:
            require_command(self._directory, command, self._is_on_the_nodes)
        if os.path.isdir(self._directory / program) and "/" not in program:
            return [program, *map(self._argument, command[1:])]  # a command on PATH is meant
        return [self._word(program), *map(self._argument, command[1:])]

    def _is_on_the_nodes(self, word: str) -> bool:
        if os.path.isabs(word):
            return not self._is_local(word)
        top = os.path.normpath(word).partition("/")[0]
        source = self._first_at.get(top, top)
        return self._places.get(source) == top != source

    def _is_local(self, word: str) -> bool:
        """Absolute paths outside the user's own folders, such as /usr/bin/env, are the nodes'."""
        if not os.path.isabs(word) or self._source(word) in self._places:
            return True
        own = (self._directory, Path(os.path.realpath(os.path.expanduser("~"))))
        path = self._directory / self._source(word)
        return any(folder in path.parents for folder in own if folder != Path("/"))

    def _argument(self, word: str) -> str:
        key, equals, rest = word.partition("=")
        if equals and not os.path.exists(self._directory / word):
            return key + equals + self._word(rest)
        return self._word(word)

    def _word(self, word: str) -> str:
        path = self._directory / word
        if not word or not (os.path.isfile(path) or os.path.isdir(path)):
            return word
        source = self._source(word)
        if source == ".":
            return "." if os.path.isabs(word) else word
        if (self._directory / source) in self._directory.parents:
            return word
        if not self._is_local(word):
            self.notes.append(f"{shown(word)} is not sent: the nodes must have it, or add --input.")
            return word
        place = self._send(word)
        if place == os.path.normpath(word):
            return word
        return place + "/" * word.endswith("/")

    def _source(self, name: str) -> str:
        """Relative if it is inside the job's directory. HTCondor follows no link to a folder."""
        path = self._directory / name
        real = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        inside = real.is_relative_to(self._directory)
        return str(real.relative_to(self._directory) if inside else real)

    def _send(self, name: str) -> str:
        source = self._source(name)
        place = os.path.basename(source) if os.path.isabs(source) else source
        if source not in self._places:
            self._claim(source, place)
            self._check(self._directory / source)
            if place != os.path.normpath(name):
                self.notes.append(f"{shown(name)} is called {shown(place)} on the nodes.")
        return place

    def _claim(self, source: str, place: str) -> None:
        """Paths that keep their places may share a top name. One that is moved needs its own."""
        top = place.partition("/")[0]
        other = self._first_at.setdefault(top, source)
        if other != source and (source != place or other != self._places[other]):
            raise UsageError(
                f"{shown(other)} and {shown(source)} would both be {shown(top)} on the nodes.",
                next_step="rename one of them.",
            )
        self._places[source] = place

    def _check(self, path: Path) -> None:
        problem = None
        if not path.exists():
            problem = "it is a link to nothing"
        elif path.is_dir() and path.is_symlink():
            problem = "it is a link to a folder, which HTCondor does not follow"
        elif not (path.is_dir() or path.is_file()):
            problem = "it is neither a file nor a folder"
        elif not os.access(path, os.R_OK | (os.X_OK if path.is_dir() else 0)):
            problem = "you may not read it"
        if problem:
            raise UsageError(
                f"{shown(os.path.relpath(path, self._directory))} cannot be sent: {problem}.",
                next_step="replace it with a copy, or move it away. Nothing was queued.",
            )
        if path.is_file():
            self._sizes[path] = path.stat().st_size
        else:
            for entry in path.iterdir():
                self._check(entry)


def script_of(command: Sequence[str]) -> str | None:
    """The `train.py` in `python3 -u train.py`, if an interpreter is plainly asked to run one."""
    if not re.fullmatch(r"python[\d.]*|(ba)?sh|julia|Rscript", os.path.basename(command[0])):
        return None
    words = " ".join(command[1:]).replace("-m mpi4py ", "", 1)
    found = re.match(r"(?:-[uBeExO]+ )*([^\s-]\S*\.(?:py|sh|jl|R))(?: |$)", words)
    return found[1] if found and found[1] in command else None


def require_command(
    directory: Path, command: Sequence[str], is_on_the_nodes: Callable[[str], bool]
) -> None:
    """The program and its script must be here, unless they are on the nodes."""
    program, script = command[0], script_of(command)
    if not is_on_the_nodes(program):
        path = directory / program
        # A bare name may be a command on the nodes' PATH.
        if "/" in program and not os.path.isfile(path):
            raise _not_found("program", program, directory)
        if path.suffix == ".py" and os.path.isfile(path) and read_from(path, 0, 2) != b"#!":
            raise UsageError(
                f"{shown(program)} does not start with #!, so a shell would run it.",
                next_step=f"write `python3 {shown(program)}`. Nothing was queued.",
            )
    if script and not is_on_the_nodes(script) and not os.path.exists(directory / script):
        raise _not_found("script", script, directory)


def _not_found(what: str, name: str, directory: Path) -> UsageError:
    return UsageError(
        f"the {what} {shown(name)} was not found in {directory}.",
        NOT_FOUND,
        next_step="check its name. Nothing was queued.",
    )
