"""Read a shell script well enough to tell which commands it runs.

Nothing is executed, so a command that is put together at run time is not seen.
"""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from condor_mpi.model.commands import LAUNCHERS, QUESTIONS, SHELLS
from condor_mpi.model.errors import UsageError
from condor_mpi.model.hints import Callable
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import shown

LONGEST = 1 << 16  # bytes that are read
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "}"}
# Commands that run the command which follows their own options. Each has those options listed
# whose value is any word, and so would pass for that command.
_PREFIXES = {
    "exec": "-a", "time": "-f --format -o --output", "env": "-C --chdir -u --unset", "nohup": "",
    "eval": "", "nice": "", "timeout": "-s --signal", "stdbuf": "", "taskset": "", "valgrind": "",
    "numactl": "-i --interleave -m --membind -N --cpunodebind -C --physcpubind",
}  # fmt: skip
_OWN_WORD = re.compile(r"-.*|\w+=.*|[\d,.x-]+[smhd]?|[A-Z_]+|%.*", re.DOTALL)
_HERE_DOCUMENT = r"""(?ms)(?<!<)<<-?[ \t]*['"\\]?([A-Za-z_]\w*)['"]?([^\n]*\n).*?^\t*\1$"""
_BRANCH = r"(?m)(?:^|;)\s*(?:if|case|while|until|for|function)\s|\(\s*\)|&&|\|\|"
_WHERE_IS = r"\$\((?:which|command -v) ([\w.]+)\)|`(?:which|command -v) ([\w.]+)`"
_SUBSTITUTION = r"\$\((?!\()([^()]*)\)|`([^`]*)`"
_VARIABLE = r"\$(\w+)|\$\{(\w+)(?::?[-=]([^}]*))?\}"


class JobScript(NamedTuple):
    name: str  # for messages
    text: str

    def commands(self) -> Iterator[list[str]]:
        """The words of each simple command, from its program on. `<` and `>` are words too."""
        text = re.sub(_HERE_DOCUMENT, r"\2", self.text.replace("\r\n", "\n")).replace("\\\n", " ")
        text = re.sub(_WHERE_IS, lambda found: found[1] or found[2], text)
        variables = dict.fromkeys(("PWD", "SLURM_SUBMIT_DIR"), ".")

        def value(found: re.Match[str]) -> str:
            return variables.get(found[1] or found[2]) or found[3] or found[0]

        for words in _simple_commands(text):
            while words and words[0] in (*_KEYWORDS, "export", "local", "readonly"):
                del words[0]
            while words and (found := re.fullmatch(r"(?s)(\w+)=(.*)", words[0])):
                variables[found[1]] = re.sub(_VARIABLE, value, found[2])
                del words[0]
            expanded = (
                re.sub(_VARIABLE, value, word).split() if "$" in word else [word] for word in words
            )
            if command := without_prefixes([word for some in expanded for word in some]):
                yield command

    def until_it_branches(self) -> JobScript:
        """The script up to its first condition, loop or function. That part surely runs."""
        return self._replace(text=re.split(_BRANCH, _without_comments(self.text), maxsplit=1)[0])

    def without_comment_lines(self) -> str:
        return re.sub(r"(?m)^\s*#.*", "", self.text.replace("\r\n", "\n"))

    def launches(self) -> list[list[str]]:
        """The commands that start ranks."""
        if not any(name in self.text for name in LAUNCHERS):
            return []
        return [
            words
            for words in self.commands()
            if posixpath.basename(words[0]) in LAUNCHERS
            and words[1:]
            and not (words[1].startswith("-") and words[1].lstrip("-") in QUESTIONS)
        ]

    def is_for_slurm(self) -> bool:
        return bool(re.search(r"#SBATCH|SLURM_|\bsrun\b", self.text))

    def is_driver(self) -> bool:
        """Whether the script starts ranks itself, so that it must run once and not for each rank.

        Raises UsageError if it calls a launcher by a path, as neither way would be right then.
        """
        launches = self.launches()
        for path, *_ in launches:
            if "/" in path:
                raise UsageError(
                    f"{self.name} calls {shown(path)}, which knows only its own node.",
                    next_step=f"call plain `{posixpath.basename(path)}`, and choose the MPI with "
                    "--mpi-prefix. Add --no-script if every rank is meant to run this script.",
                )
        return bool(launches)


def _simple_commands(text: str) -> Iterator[list[str]]:
    # To shlex, a # inside a word starts a comment, and a comment swallows its line's end.
    lexer = shlex.shlex(_without_comments(text), posix=True, punctuation_chars="();|&\n`<>")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words: list[str] = []
    with suppress(ValueError):  # a quotation that we have misread
        for token in lexer:
            if token and not token.strip("();|&\n`"):
                yield words
                words = []
            else:
                words.append(token)
                for found in re.finditer(_SUBSTITUTION, token):  # within quotes
                    yield from _simple_commands(found[1] or found[2] or "")
    yield words


def _without_comments(text: str) -> str:
    pattern = r"""(\\.|'[^']*'|"(?:\\.|[^"\\])*")|(?<![^\s;])#[^\n]*"""
    return re.sub(pattern, lambda found: found[1] or "", text, flags=re.DOTALL)


def without_prefixes(words: Sequence[str]) -> list[str]:
    """`./solver in` for `env A=1 time ./solver in`."""
    rest = list(words)
    while rest and posixpath.basename(rest[0]) in _PREFIXES:
        with_a_word = _PREFIXES[posixpath.basename(rest.pop(0))].split()
        while rest and _OWN_WORD.fullmatch(rest[0]):
            del rest[: 2 if rest[0] in with_a_word else 1]
    return rest


def script_in(
    command: Sequence[str], read: Callable[[str], bytes], depth: int = 2
) -> JobScript | None:
    """The shell script that a command runs. `read` gives the start of a file, or nothing.

    If it runs or sources other scripts of the job's directory, their text is added to its end.
    """
    if not (script := _own_script(command, read)):
        return None
    texts = {script.text: None}
    for words in script.commands() if depth else ():
        inner = ["sh", *words[1:]] if words[0] in (".", "source") else words
        is_local = inner[0] in SHELLS or "/" in inner[0].removeprefix("/")
        if is_local and not any(word.startswith("/") for word in inner[:2]):
            texts.update({found.text: None} if (found := script_in(inner, read, depth - 1)) else {})
    return script._replace(text="\n".join(texts))


def _own_script(command: Sequence[str], read: Callable[[str], bytes]) -> JobScript | None:
    program, *rest = without_prefixes(command) or command
    if by_shell := posixpath.basename(program) in SHELLS:
        flags = ""
        while rest and re.fullmatch(r"[-+][\w-]*|pipefail", rest[0]):
            flags += "" if (flag := rest.pop(0)).startswith("--") else flag
        if rest and "c" in flags:
            return JobScript("the shell's command", rest[0])
        program = next(iter(rest), "")
    data = read(program).removeprefix(b"\xef\xbb\xbf")
    first = data.partition(b"\n")[0].decode(errors="replace")
    foreign = first.startswith("#!") and not SHELLS.intersection(re.split(r"[\s/]+", first))
    if not data or b"\0" in data[:256] or (foreign and not by_shell):
        return None
    return JobScript(shown(program), os.fsdecode(data))
