"""Decide which local files a job takes along, and what its command calls them on the nodes.

An input's *source* is its path on the access point, as the submit file names it. Its *place* is its
path in the sandbox. A path inside the job's directory has the same place as source. An argument
that leads out of that directory gets its whole path below `.condor-mpi-outside`, which stands for
the root. Any other input lands at the top of the sandbox, under its own name.

What HTCondor could not send is refused here, since it would restart the job instead of saying so.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Callable

from condor_mpi.access.follow.record import read_from
from condor_mpi.batch.htcondor import job_attributes
from condor_mpi.model.commands.job_script import JobScript
from condor_mpi.model.errors import NOT_FOUND, UsageError
from condor_mpi.model.files.globs import has_wildcard
from condor_mpi.model.files.paths import OF_A_SANDBOX, RECORDS, TASK_MARK
from condor_mpi.model.values import shown

_OUTSIDE = ".condor-mpi-outside"
_DEEPEST = 300  # counted from the root
# A job has its own copy of these, so a path in them must mean a file of the access point.
_PRIVATE_TO_A_JOB = ("/tmp", "/var/tmp")


class Inputs:
    """Collects one job's inputs.

    `checked` holds the result of `_check` for each source. The tasks of an array share it, so that
    each source is checked only once.
    """

    def __init__(self, directory: Path, checked: dict[str, bool] | None = None) -> None:
        self._directory, self.checked = directory, checked or {}
        self.expected: list[str] = []  # inputs that do not exist yet
        self._places: dict[str, str] = {}  # the place of each source
        self._first_at: dict[str, str] = {}  # the first source that lands under each top name
        self._sizes: dict[Path, int] = {}
        self._split: set[str] = set()  # folders that are sent entry by entry
        self._beside_top: set[str] = set()  # the folders from which inputs land at the top
        self._layout: dict[str, None] = {}  # folders to make, and the places to move inputs to
        self.origins: dict[str, str] = {}  # where output goes back to, by its place on the nodes
        self.notes: list[str] = []

    @property
    def attributes(self) -> dict[str, str]:
        """The attributes for the job's ad that tell the nodes the places, and where output goes."""
        return job_attributes.encode(self.origins, self._layout)

    @property
    def sources(self) -> list[str]:
        """The sources to list in the submit file. One inside a listed folder is left out."""
        inside = {source for source, place in self._places.items() if source == place} - self._split
        return [
            source
            for source in self._places
            if source not in self._split
            and (source not in inside or inside.isdisjoint(map(str, Path(source).parents)))
        ]

    @property
    def size(self) -> int:
        return sum(self._sizes.values())

    def add(self, name: str, may_appear: bool = False) -> None:
        """Send a file, folder or URL that the user named, or all that a pattern matches."""
        if re.match(r"[A-Za-z][\w+.-]*://", name):
            self._claim(name, name.rpartition("/")[2])
        elif has_wildcard(name) and not os.path.lexists(self._directory / name):
            self._add_matches(name)
        elif name and may_appear and not os.path.lexists(self._directory / name):
            self.checked[source := self._source(name)] = False
            self.expected.append(source)
            self.notes.append(f"{shown(name)} does not exist yet; it must when the job is queued.")
            self._send(name)
        elif not name or not os.path.exists(self._directory / name):
            raise UsageError(
                f"the input {shown(name)} does not exist in {self._directory}.",
                next_step="check its name. Nothing was queued.",
            )
        elif self._source(name) == ".":
            for entry in sorted(set(os.listdir(self._directory)) - {RECORDS, *OF_A_SANDBOX}):
                self.add(entry)
        else:
            self._send(name)

    def _add_matches(self, pattern: str) -> None:
        """Send all that matches. As in a shell, a wildcard passes over hidden names."""
        above = "" if os.path.isabs(pattern) else f"{self._directory}/"
        if not (found := sorted(glob.glob(glob.escape(above) + pattern, recursive=True))):
            raise UsageError(
                f"nothing matches the input {shown(pattern)} in {self._directory}.",
                next_step="check the pattern. Nothing was queued.",
            )
        for path in found:
            self.add(path.removeprefix(above) or ".")

    def add_named_in(self, script: JobScript) -> None:
        """Send the files of this directory that a script names, but for those that it writes."""
        for words in script.commands():
            for before, word in zip(("", *words), words):
                word = word.rpartition("=")[2]
                if before != ">" and os.path.isfile(self._directory / word):
                    source = self._source(word)
                    if not (os.path.isabs(word) or os.path.isabs(source) or RECORDS in source):
                        self._send(word)

    def localise(self, command: Sequence[str], may_appear: bool) -> list[str]:
        """Send what the command names, and return it as the nodes must spell it.

        With `may_appear`, a setup script could still make the program.
        """
        program = command[0]
        if not may_appear:
            require_command(self._directory, command, self._is_on_the_nodes)
        if "/" in program or not os.path.isdir(self._directory / program):  # else it is on PATH
            program = self._word(program, at_top=True)
        script = script_of(command)
        return [program, *(self._argument(word, word == script) for word in command[1:])]

    def _is_on_the_nodes(self, word: str) -> bool:
        """Whether the nodes may have this path, even if it does not exist here.

        That holds for an input that is still to come, for a path of the nodes' own system, and for
        a path that an input from elsewhere gets in the sandbox.
        """
        if self._source(word) in self.expected:
            return True
        if os.path.isabs(word):
            return not self._is_local(word)
        top = os.path.normpath(word).partition("/")[0]
        source = self._first_at.get(top, top)
        return self._places.get(source) == top != source

    def _is_local(self, word: str) -> bool:
        """Whether the path means a file of the access point, and not one that the nodes have.

        An absolute path outside the user's own folders, such as /usr/bin/env, is the nodes'.
        """
        if not os.path.isabs(word) or self._source(word) in self._places:
            return True
        names = (self._directory, os.path.expanduser("~"), *_PRIVATE_TO_A_JOB)
        own = (Path(os.path.realpath(name)) for name in names)
        path = self._directory / self._source(word)
        return any(folder in path.parents for folder in own if folder != Path("/"))

    def _argument(self, word: str, at_top: bool) -> str:
        """Return an argument as the nodes must spell it. The path may follow a `=`."""
        key, equals, rest = word.partition("=")
        is_path = word.startswith(("/", "./", "../")) and not rest.startswith(("/", "../"))
        if equals and not is_path and not os.path.exists(self._directory / word):
            return key + equals + self._argument(rest, at_top)
        if word and not at_top and not os.path.exists(self._directory / word):
            return self._to_be_written(word)
        return self._word(word, at_top)

    def _word(self, word: str, at_top: bool) -> str:
        """Send the file or folder that `word` names, if any. Return the word for the nodes."""
        path = self._directory / word
        if not word or not (os.path.isfile(path) or os.path.isdir(path)):
            return word
        if "/" not in word and os.path.exists(path / TASK_MARK):  # a task's folder, such as 300
            return word
        source = self._source(word)
        if source == ".":
            return "." if os.path.isabs(word) else word
        if (self._directory / source) in self._directory.parents:
            return word
        if not self._is_local(word):
            self.notes.append(f"{shown(word)} is not sent: the nodes must have it, or add --input.")
            return word
        return _spelled(word, self._send(word, at_top))

    def _to_be_written(self, word: str) -> str:
        """Return the word for the nodes, for an argument that names no file yet.

        If it starts with a folder that exists, it counts as a path that the program will write.
        That folder is then made on the nodes.
        """
        folders = (one for one in Path(word).parents if os.path.isdir(self._directory / one))
        folder = next(folders, Path())
        rest = Path(word).relative_to(folder) if folder.parts else Path("..")
        if ".." in rest.parts:
            return word
        if os.path.isfile(self._directory / folder / re.split(r"[\s:;,|&<>]", str(rest))[0]):
            return word  # a command line or a list, which only starts with a path
        source = self._source(str(folder))
        if not self._is_local(str(folder / rest.parts[0])):
            if os.access(source, os.W_OK) and source != "/":
                self.notes.append(f"{shown(word)} is on the nodes, and does not come back.")
            return word
        place = self._place_of_folder(source)
        if place != ".":
            self._layout[f"{place}/"] = None
        return self._noted(word, _spelled(word, os.path.normpath(f"{place}/{rest}")))

    def _place_of_folder(self, source: str) -> str:
        if not os.path.isabs(source):
            return source
        return self._within_sent(source) or self._stand_in(source)

    def _stand_in(self, source: str) -> str:
        """Return a path's place below `_OUTSIDE`, and note that output there goes back to it."""
        top = "/" + source.split("/")[1]
        self.origins[_OUTSIDE + top] = top
        return _OUTSIDE + source

    def _within_sent(self, source: str) -> str | None:
        """The place of an outside path that is sent already, by itself or in a folder."""
        for path in map(str, (Path(source), *Path(source).parents)):
            if path in self._places:
                return self._places[path] + source[len(path) :]
        return None

    def _source(self, name: str) -> str:
        """The path for the submit file, which is relative if it is inside the job's directory.

        Links to folders are resolved, because HTCondor does not follow them.
        """
        path = self._directory / name
        real = path.resolve() if os.path.isdir(path) else path.parent.resolve() / path.name
        inside = real.is_relative_to(self._directory)
        return str(real.relative_to(self._directory) if inside else real)

    def _send(self, name: str, at_top: bool = True) -> str:
        """Make `name` an input, and return its place.

        With `at_top`, a path from outside the job's directory lands at the top of the sandbox. So
        does an argument from the same folder as such a path, since one may refer to the other.
        """
        source = place = self._source(name)
        if RECORDS in Path(os.path.relpath(self._directory / source, self._directory)).parts:
            raise UsageError(
                f"{shown(name)} cannot be sent: {RECORDS} holds the records of jobs, which change.",
                next_step="copy what you need out of it. Nothing was queued.",
            )
        if os.path.isabs(source):
            folder, place = os.path.split(source)
            if not at_top and (sent := self._within_sent(source)):
                return self._noted(name, sent)
            if at_top or folder in self._beside_top:
                self._beside_top.add(folder)
                self.origins[place] = source
            else:
                place = self._stand_in(source)
        if source not in self._places:
            self._take(source, place)
            self._noted(name, place)
        return self._places[source]

    def _take(self, source: str, place: str) -> None:
        """Check a source and record its place.

        Run records must not be sent. So a folder that holds some is sent as its other entries.
        """
        path = self._directory / source
        if source not in self.checked:
            self.checked[source] = self._check(path)
        if self.checked[source]:
            if "/" not in place or place == source:
                self._claim(source, place)
            self._places[source] = place
            self._split.add(source)
            self._layout[f"{place}/"] = None
            for entry in sorted(set(os.listdir(path)) - {RECORDS}):
                self._take(f"{source}/{entry}", f"{place}/{entry}")
            return
        arrives_as = os.path.basename(source) if os.path.isabs(source) else source
        self._claim(source, arrives_as)
        self._places[source] = place
        if place != arrives_as:
            self._layout[place] = None

    def _noted(self, name: str, place: str) -> str:
        if os.path.normpath(place) != os.path.normpath(name):
            self.notes.append(f"{shown(name)} is called {shown(place)} on the nodes.")
        return place

    def _claim(self, source: str, place: str) -> None:
        """Record where a source arrives, and refuse it if its top-level name is taken.

        Inputs that keep their paths may share that name. One that is moved needs its own.
        """
        top = place.partition("/")[0]
        other = self._first_at.setdefault(top, source)
        if other != source and (source != place or other != self._places[other]):
            raise UsageError(
                f"{shown(other)} and {shown(source)} would both be {shown(top)} on the nodes.",
                next_step="rename one of them.",
            )
        self._places[source] = place

    def _check(self, path: Path) -> bool:
        """Refuse a path that cannot be sent. Return whether it holds run records, at any depth."""
        problem = None
        if not path.exists():
            problem = "it is a link to nothing"
        elif path.is_dir() and path.is_symlink():
            problem = "it is a link to a folder, which HTCondor does not follow"
        elif not (path.is_dir() or path.is_file()):
            problem = "it is neither a file nor a folder"
        elif not os.access(path, os.R_OK | (os.X_OK if path.is_dir() else 0)):
            problem = "you may not read it"
        elif len(path.parts) > _DEEPEST:
            raise UsageError(
                f"{shown(os.path.relpath(path, self._directory)[:40])}... cannot be sent: "
                f"it has folders more than {_DEEPEST} deep.",
                next_step="pack it into an archive. Nothing was queued.",
            )
        if problem:
            raise UsageError(
                f"{shown(os.path.relpath(path, self._directory))} cannot be sent: {problem}.",
                next_step="replace it with a copy, or move it away. Nothing was queued.",
            )
        if path.is_file():
            self._sizes[path] = path.stat().st_size
            return False
        found = [entry.name == RECORDS or self._check(entry) for entry in path.iterdir()]
        return any(found)


def _spelled(word: str, place: str) -> str:
    """Return `word` as it was typed if it leads to `place`, and otherwise `place`."""
    return word if place == os.path.normpath(word) else place + "/" * word.endswith("/")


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
    """Refuse a command whose program or script is neither here nor on the nodes."""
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
