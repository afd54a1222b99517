"""Read an `mpirun` or `mpiexec` command line, in the spelling of any of the five MPIs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from condor_mpi.model.commands import QUESTIONS
from condor_mpi.model.errors import UsageError
from condor_mpi.model.values import parse_count, shown

# Options by their name without dashes.
RANKS = {"n", "np", "c"}
PER_NODE = {"ppn", "perhost", "npernode", "N", "grr"}
_FOLDER = {"wdir", "wd"}
_LABEL = {"l", "prepend-rank", "tag-output"}
# These are dropped. The batch system has chosen the hosts, we place the ranks, and all exported
# variables are passed.
_DROPPED_WITH_VALUE = {
    "host", "hosts", "H", "f", "hostfile", "machinefile", "machine", "rankfile", "rf",
    "default-hostfile", "bind-to", "binding", "rank-by", "prefix", "launcher", "bootstrap",
    "launcher-exec", "bootstrap-exec", "rmk", "genvlist", "envlist", "cpus-per-proc",
    "cpus-per-rank", "cpu-set", "cpu-list", "membind",
}  # fmt: skip
_DROPPED = {
    "genvall", "envall", "genvnone", "envnone", "allow-run-as-root", "use-hwthread-cpus", "rr",
    "bynode", "byslot", "bycore", "nooversubscribe",
}  # fmt: skip
# The launcher never sees the ranks' streams or commands, so these would silently do nothing.
_REFUSED = {
    "stdin", "s", "output-filename", "outfile-pattern", "errfile-pattern", "outfile", "errfile",
    "app", "configfile", "npersocket", "path", "gpath",
}  # fmt: skip
# Any other option is passed to the launcher. It takes so many values, or none if it is not listed.
_PASSED = {
    "mca": 2, "gmca": 2, "omca": 2, "prtemca": 2, "pmixmca": 2,
    "iface": 1, "timeout": 1, "tune": 1, "am": 1, "display": 1, "demux": 1, "usize": 1,
    "output": 1, "prepend-pattern": 1, "report-pid": 1, "report-uri": 1,
}  # fmt: skip


class Segment:
    """One program of `a : b`."""

    def __init__(self) -> None:
        self.argv: list[str] = []
        self.ranks: int | None = None
        self.environment: dict[str, str] = {}
        self.folder = ""


class MpirunLine:
    """What a command line asks for. `-x NAME` takes its value from the caller's `environment`."""

    keeps_job_ranks = False  # whether a line that sets only the threads keeps the job's rank count

    def __init__(self, words: Sequence[str], environment: Mapping[str, str]) -> None:
        self._callers = environment
        self.segments = [Segment()]
        self.environment: dict[str, str] = {}
        self.per_node: int | None = None
        self.threads: int | None = None
        self.nodes: int | None = None  # how many of the job's nodes are to be used
        self._folder = ""  # the working directory of every program that names none
        self.oversubscribe = self.label = False
        self.question = False  # such as --version, which the MPI's own launcher should answer
        self.passed: list[str] = []  # the options that go on to the launcher
        rest = list(words)
        while rest and not self.question:
            word, segment = rest.pop(0), self.segments[-1]
            if word == ":":
                self.segments.append(Segment())
            elif segment.argv or not word.startswith("-"):
                segment.argv.append(word)
            elif word == "--":
                segment.argv += [rest.pop(0)] if rest else []
            else:
                self._option(word, rest)
        for segment in self.segments:
            segment.folder = segment.folder or self._folder
        if not self.question and not all(segment.argv for segment in self.segments):
            raise UsageError("no program was named.")
        if len(self.segments) > 1 and not all(segment.ranks for segment in self.segments):
            raise UsageError("with several programs, give each its own -n.")

    def _option(self, word: str, rest: list[str]) -> None:
        name, equals, joined = word.lstrip("-").partition("=")
        if equals:
            rest.insert(0, joined)

        def take(count: int = 1) -> list[str]:
            if len(rest) < count:
                raise UsageError(f"{word} needs a value.")
            return [rest.pop(0) for _ in range(count)]

        segment = self.segments[-1]
        if name in RANKS:
            segment.ranks = count_of(word, *take())
        elif name in PER_NODE:
            self.per_node = count_of(word, *take())
        elif name == "pernode":
            self.per_node = 1
        elif name == "map-by":
            [rule] = take()
            self.oversubscribe |= ":oversubscribe" in rule.lower()
            if found := re.match(r"ppr:(\d+):node", rule):
                self.per_node = count_of(word, found[1])
            if found := re.search(r"(?i):pe=(\d+)", rule):
                self.threads = count_of(word, found[1])
        elif name == "oversubscribe":
            self.oversubscribe = True
        elif name in ("x", "env", "genv"):
            variable, equals, value = take()[0].partition("=")
            if not equals and name == "x" and variable not in self._callers:
                return
            if not equals:
                value = self._callers[variable] if name == "x" else take()[0]
            (segment.environment if name == "env" else self.environment)[variable] = value
        elif name in _FOLDER:
            [segment.folder] = take()
        elif name == "gwdir":
            [self._folder] = take()
        elif name in _REFUSED:
            raise UsageError(
                f"{word} is not supported under --script.",
                next_step="leave it out. Use the shell's redirections and PATH, -ppn, and `a : b`.",
            )
        elif name in _LABEL:
            self.label = True
        elif name in QUESTIONS:
            self.question = True
        elif name in _DROPPED_WITH_VALUE:
            take()
        elif name not in _DROPPED:
            self.passed += [word.partition("=")[0], *take(_PASSED.get(name, int(bool(equals))))]


def values_of(name: str) -> int:
    """How many words follow an option."""
    one = {*RANKS, *PER_NODE, *_FOLDER, *_DROPPED_WITH_VALUE, *_REFUSED, "map-by", "x", "gwdir"}
    return 2 if name in ("env", "genv") else _PASSED.get(name, int(name in one))


def count_of(option: str, text: str) -> int:
    try:
        return parse_count(text)
    except ValueError as error:
        raise UsageError(f"{option} {shown(text)}: {error}.") from None
