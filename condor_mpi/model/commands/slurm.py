"""Slurm's words in a job script: `srun` and `#SBATCH` lines."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from condor_mpi.model.commands.job_script import JobScript
from condor_mpi.model.commands.mpirun_line import MpirunLine, count_of
from condor_mpi.model.errors import UsageError
from condor_mpi.model.launch.variables import SRUN_VARIABLES
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import shown, some

_SHORT = {
    "n": "ntasks", "N": "nodes", "c": "cpus-per-task", "l": "label", "D": "chdir", "t": "time",
    "J": "job-name", "O": "oversubscribe", "s": "oversubscribe", "u": "unbuffered", "v": "verbose",
    "K": "kill-on-bad-exit", "m": "distribution", "W": "wait", "Q": "quiet", "p": "partition",
    "A": "account", "G": "gpus", "o": "output", "e": "error", "i": "input", "a": "array",
    "w": "nodelist", "r": "relative", "V": "version", "h": "help",
}  # fmt: skip
_SAME = {"tasks-per-node": "ntasks-per-node", "overcommit": "oversubscribe"}
# These take a value only after an equals sign.
_SWITCHES = {
    "label", "oversubscribe", "overlap", "exclusive", "exact", "whole", "unbuffered", "verbose",
    "quiet", "kill-on-bad-exit", "propagate", "multi-prog", "pty", "version", "help", "requeue",
    "no-requeue",
}  # fmt: skip
# These need no action. We place and bind the ranks, the job has its resources already, and a
# failure ends all ranks.
_IGNORED = {
    "exclusive", "exact", "whole", "unbuffered", "verbose", "quiet", "kill-on-bad-exit", "mpi",
    "propagate", "cpu-bind", "cpu_bind", "mem-bind", "gpu-bind", "hint", "distribution", "mem",
    "mem-per-cpu", "gres", "gpus", "gpus-per-node", "gpus-per-task", "job-name", "time", "wait",
    "partition", "account", "ntasks-per-socket", "ntasks-per-core", "threads-per-core",
}  # fmt: skip


def _take_option(rest: list[str]) -> tuple[str, str]:
    """Removes one option from the front of `rest`. Returns its long name and its value."""
    word = rest.pop(0)
    if word.startswith("--"):
        name, joined, value = word[2:].partition("=")
    else:
        name, joined, value = _SHORT.get(word[1:2], word), word[2:], word[2:].removeprefix("=")
    name = _SAME.get(name, name)
    if name in _SWITCHES and not word.startswith("--") and value[:1].isalpha():  # as in -ln4
        rest.insert(0, f"-{value}")
    if not (joined or name in _SWITCHES) and rest:
        value = rest.pop(0)
    return name, value


class SrunLine(MpirunLine):
    keeps_job_ranks = True

    def __init__(self, words: Sequence[str], environment: Mapping[str, str]) -> None:
        super().__init__(words, environment)
        self.environment.update(dict.fromkeys(SRUN_VARIABLES, ""))  # each node fills these in

    def _option(self, word: str, rest: list[str]) -> None:
        rest.insert(0, word)
        (name, value), segment = _take_option(rest), self.segments[-1]
        if name == "ntasks":
            segment.ranks = count_of(word, value)
        elif name == "nodes":
            self.nodes = count_of(word, value.partition("-")[0])
        elif name == "ntasks-per-node":
            self.per_node = count_of(word, value)
        elif name == "cpus-per-task":
            self.threads = count_of(word, value)
        elif name == "chdir":
            segment.folder = value
        elif name == "label":
            self.label = True
        elif name in ("oversubscribe", "overlap"):
            self.oversubscribe = True
        elif name == "export":  # every exported variable is passed anyway
            pairs = (given.partition("=") for given in value.split(","))
            self.environment.update((key, text) for key, equals, text in pairs if equals)
        elif name not in _IGNORED:
            raise UsageError(
                f"{shown(word)} is not supported.",
                next_step="leave it out. This srun takes -n, -N, -c, --ntasks-per-node, --label, "
                "--chdir, --export and --overlap. For files, use the shell's redirections.",
            )


class Directive(NamedTuple):
    """One option of an #SBATCH line."""

    name: str
    value: str

    def __str__(self) -> str:
        name = self.name if self.name.startswith("-") else f"--{self.name}"
        return f"{name}={shown(self.value)}" if self.value else name


def directives(script: JobScript, is_task: bool = False) -> Iterator[Directive]:
    """The options of the script's #SBATCH lines, up to its first command, as sbatch reads them.

    `--array` is refused, unless `is_task` says that the job is a task of an array.
    """
    for line in map(str.strip, script.text.split("\n")):
        if line and not line.startswith("#"):
            return
        if re.match(r"#SBATCH\s", line):
            try:
                rest = shlex.split(line[len("#SBATCH") :], comments=True)
            except ValueError:
                raise UsageError(f"{script.name} has an open quotation in {shown(line)}.") from None
            while rest and rest[0].startswith("-"):
                if (found := Directive(*_take_option(rest))).name == "array" and not is_task:
                    raise UsageError(
                        f"{script.name} has `#SBATCH {found}`, but would run only once.",
                        next_step="give those values to `condor-mpi submit --array`.",
                    )
                yield found


def not_applied(script: JobScript, left: Sequence[Directive]) -> list[str]:
    """A note that names the directives which are `left` unused. Empty if there are none."""
    text = f"these #SBATCH options of {script.name} are not applied: {some(left, 20)}."
    if any(directive.name in ("dependency", "-d") for directive in left):
        text += " For a dependency, `submit` has --after."
    return [text] if left else []
