"""What a copy of openmpiscript, or a site's own script, did with its arguments and nodes.

Whatever cannot be read with certainty counts as unknown.
"""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from condor_mpi.model.commands import mpirun_line
from condor_mpi.model.commands.job_script import JobScript

# These stand in the script's text for the number of nodes, a node's CPUs, and an unknown value.
_NODES, _CPUS, _UNKNOWN = "$_CONDOR_NPROCS", "$_REQUESTED_CPUS", "?"
_ASSIGNMENT = r"(?m)(?<![^\s;])(\w+)=(\"[^\"\n]*\"|[^\s;]*)"
_ARITHMETIC = r"\$\(\(([^()\n]*)\)\)|\$\(expr ([^()\n]*)\)|`expr ([^`\n]*)`"
_ITS_ARGUMENTS = ("$1", "${1}", "$@", "${@}", "$*")


class Ranks(NamedTuple):
    """A number of ranks. One field is set, to a number or to a macro of the submit file."""

    per_node: str = ""
    in_all: str = ""


class OldScript:
    """What a script's text shows about its mpirun lines. The script is never run.

    `environment` is the job's. `getenv` says that the job also got the submitter's variables, so
    any other variable may have been set too.
    """

    def __init__(self, text: str, environment: Mapping[str, str], getenv: bool) -> None:
        text = JobScript("", text).without_comment_lines()
        self.hybrid = bool(re.search(r"(?m)^USE_OPENMP=true", text))
        self.sources_first_argument = any(
            words[0] in (".", "source") and re.search(r"\$\{?1\b", words[-1])
            for words in JobScript("", text).commands()
        )
        text = re.sub(r"(?mi)\b(\w+)=[\"']?[$`].*RequestCpus.*", rf"\1={_CPUS}", text)
        text = re.sub(_ARITHMETIC, _as_one_word, text.replace(f"_CONDOR_NPROCS={_NODES}", ""))
        if getenv:
            text = re.sub(
                r"\$\{(\w+):?[-=][^}]*\}", lambda f: f[0] if f[1] in environment else _UNKNOWN, text
            )
        sources_settings = re.search(r"(?mi)(^|;)\s*(\.|source) +(?!\S*sshd)", text)
        values: dict[str, set[str]] = {}
        for name, value in re.findall(_ASSIGNMENT, text):
            values.setdefault(name, set()).add(value)

        def certain(found: re.Match[str]) -> str:
            """Keep an assignment, or make its value unknown if the variable may get another."""
            changed = re.search(rf"(\blet +\"?|\(\( *|\bread +){found[1]}\b|\b{found[1]}\+=", text)
            overruled = sources_settings and found[2].strip('"').isdecimal()
            several = (len(values[found[1]]) > 1 or changed or overruled) and found[1] != "slots"
            return f"{found[1]}={_UNKNOWN}" if several else found[0]

        given = "".join(f"{name}={shlex.quote(value)}\n" for name, value in environment.items())
        self._script = JobScript("", given + re.sub(_ASSIGNMENT, certain, text))
        self._launches = [_Launch(words[1:]) for words in self._script.launches()]

    @property
    def own_program(self) -> str:
        """The program that it starts, if that is surely not its first argument."""
        programs = {launch.program for launch in self._launches}
        return min(programs) if programs and programs.isdisjoint(("", *_ITS_ARGUMENTS)) else ""

    @property
    def more_words(self) -> list[str]:
        """What its mpirun line has besides the job's arguments: variables, words, redirections."""
        return next((launch.more for launch in self._launches if launch.more), [])

    def ranks(self, cpus: str) -> Ranks | None:
        """How many ranks the script starts; None if that is not certain.

        `cpus` is the value of request_cpus, and is empty if that is not one value.
        """
        found = {self._ranks_of(launch, cpus) for launch in self._launches}
        return found.pop() if len(found) == 1 else None

    def _ranks_of(self, launch: _Launch, cpus: str) -> Ranks | None:
        if launch.ranks:
            factors = launch.ranks.replace("{", "").replace("}", "").split("*")
            if _NODES not in factors:
                return Ranks(in_all=count) if (count := _product(factors, cpus)) else None
            factors.remove(_NODES)
        elif launch.per_node:
            factors = launch.per_node.split("*")
        else:  # each node gets as many as its line in the host file says
            words = (word for command in self._script.commands() for word in command)
            slots = {word.partition("slots=")[2] for word in words if "slots=" in word}
            if slots == {"1", _CPUS} and "USE_OPENMP=" in self._script.text:
                switch = re.search(r"(?m)^USE_OPENMP=(true|false)\s*$", self._script.text)
                slots = {"1" if self.hybrid else _CPUS} if switch else slots
            if len(slots) != 1:
                return None
            factors = slots.pop().split("*")
        return Ranks(per_node=count) if (count := _product(factors, cpus)) else None


class _Launch:
    """One mpirun line. `more` is what it has besides its program and the job's arguments."""

    def __init__(self, words: Sequence[str]) -> None:
        self.ranks = self.per_node = self.program = ""
        rest, self.more = list(words), list[str]()
        while rest and rest[0].startswith("-"):
            name, equals, joined = rest.pop(0).lstrip("-").partition("=")
            taken = 0 if equals else mpirun_line.values_of(name)
            value, rest = joined or " ".join(rest[:taken]), rest[taken:]
            if name in mpirun_line.RANKS:
                self.ranks = value
            elif name in mpirun_line.PER_NODE:
                self.per_node = value
            elif name in ("x", "env", "genv") and (name != "x" or "=" in value):
                self.more += f"-{name}", value
            elif name == "pernode":
                self.per_node = "1"
            elif name == "map-by":
                found = re.match(r"ppr:(.+?):node", value)
                self.per_node = found[1] if found else _UNKNOWN
        after = re.sub(r"\b2 >& 1|\b2 > \S+", "", " ".join(rest[1:])).split()
        self.more += (word for word in after if word not in _ITS_ARGUMENTS)
        if rest and (rest[0] in _ITS_ARGUMENTS or not re.search(r"[$?]", rest[0])):
            self.program = rest[0]
        elif not self.ranks:  # a variable that we cannot read may hold more options
            self.ranks = _UNKNOWN


def _as_one_word(found: re.Match[str]) -> str:
    """Rewrite a product in shell arithmetic as one word: `$((A * 2))` becomes `$A*2`."""
    factors = re.sub(r"[\s\\\"'${}]", "", found[1] or found[2] or found[3] or "").split("*")
    return "*".join(factor if factor.isdecimal() else f"${factor}" for factor in factors)


def _product(factors: Sequence[str], cpus: str) -> str:
    """Multiply the factors. The result is empty unless it is one number or one macro."""
    rest = [cpus if factor == _CPUS else factor for factor in factors if factor != "1"] or ["1"]
    if all(factor.isdecimal() and int(factor) for factor in rest):
        return str(math.prod(map(int, rest)))
    return rest[0] if len(rest) == 1 and re.fullmatch(r"\$\([\w.]+\)", rest[0]) else ""
