"""Write submit files in which users' text stays text, and the policy that all of ours share."""

from __future__ import annotations

import re
from collections.abc import Sequence

from condor_mpi.model.errors import UsageError
from condor_mpi.model.values import shown

STARTS = 20
CHECKPOINTING_STARTS = 100
# The second test keeps a flag that an earlier attempt left from running a finished job again.
REQUEUE = "CondorMpiRequeue =!= true || ExitCode =?= 0 || NumJobCompletions > 20"
_INEXPRESSIBLE = {
    r"[\r\n]": "a line break",
    r"\x00": "a NUL character",
    r"(?i)\$\(DOLLAR[):]": "$(DOLLAR)",
    r"#pArAlLeLnOdE#": "HTCondor's own mark for the node number",
}
_INEXPRESSIBLE_BARE = {
    r"\$\$\w*\(": "$$(",
    r"\A\s|\s\Z": "a blank at its start or end",
    r"\\\Z": "a backslash at its end",
}


def restart_limit(starts: int) -> str:
    """True for a job that HTCondor keeps starting. Each release allows as many starts again."""
    return f"NumShadowStarts > {starts} * (1 + (NumHolds ?: 0))"


def restart_policy(starts: int, also: str = "") -> dict[str, str]:
    """Errors that hold any other job restart a parallel one, without end and before we can act."""
    reason = '"condor-mpi: HTCondor keeps restarting this job; `condor-mpi why` gives the causes"'
    limit = restart_limit(starts)
    return {
        "periodic_hold": f"({limit}) =?= true || ({also})" if also else limit,
        "periodic_hold_reason": f"({limit}) ? {reason} : undefined" if also else reason,
    }


def _refuse(what: str, text: str, rules: dict[str, str], remedy: str) -> None:
    for pattern, name in rules.items():
        if re.search(pattern, text):
            raise UsageError(
                f"{what} {shown(text)} holds {name}, which a submit file cannot express.\n"
                f"Next: {remedy}."
            )


def _without_macros(text: str) -> str:
    """condor_submit expands `$NAME(...)`, and the schedd `$$(...)`; each has its own escape."""

    def escaped(run: re.Match[str]) -> str:
        pairs, single = divmod(len(run[0]), 2)
        return "$$(DOLLARDOLLAR)" * pairs + "$(DOLLAR)" * single

    return re.sub(r"\$+(?=\w*\()", escaped, text)


def quote_arguments(words: Sequence[str]) -> str:
    """The value of `arguments` that gives a job exactly these words."""
    for word in words:
        _refuse("the argument", word, _INEXPRESSIBLE, "put the command in a script, and run that")
    quoted = (
        word if re.fullmatch(r"[^\s']+", word) else "'" + word.replace("'", "''") + "'"
        for word in words
    )
    return '"' + _without_macros(" ".join(quoted)).replace('"', '""') + '"'


def quote_value(what: str, text: str, remedy: str = "rename it") -> str:
    """The value of a key that takes one name."""
    _refuse(what, text, {**_INEXPRESSIBLE, **_INEXPRESSIBLE_BARE}, remedy)
    return _without_macros(text)


def quote_files(names: Sequence[str]) -> str:
    """The value of a transfer list."""
    remedy = "rename it, or put it in a folder and send that with --input"
    for name in names:
        _refuse("the file name", name, {",": "a comma"}, remedy)
    # condor_submit takes quotes off the ends of the list.
    plain = (f"./{name}" if name.startswith('"') else name for name in names)
    for name in names:
        _refuse("the file name", name, {r'"\Z': "a quote at its end"}, remedy)
    return ", ".join(quote_value("the file name", name, remedy) for name in plain)


def render(sections: Sequence[tuple[str, dict[str, str]]]) -> str:
    """Each section is a comment and its lines. Lines with no value are left out."""
    blocks = [
        "".join(f"# {line}\n" for line in comment.splitlines())
        + "".join(f"{key} = {value}\n" for key, value in lines.items() if value)
        for comment, lines in sections
        if any(lines.values())
    ]
    return "\n".join(blocks)
