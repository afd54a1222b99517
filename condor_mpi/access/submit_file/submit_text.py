"""Quote users' text for a submit file, and render its lines.

HTCondor would expand `$(NAME)` and the like in a value, so such text is escaped or refused.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from condor_mpi.model.errors import UsageError
from condor_mpi.model.values import shown

_MACRO = r"\$+(?=\w*\()"
_INEXPRESSIBLE = {
    r"[\r\n]": "a line break",
    r"\x00": "a NUL character",
    r"#pArAlLeLnOdE#": "HTCondor's own mark for the node number",
}
_INEXPRESSIBLE_BARE = {
    r"(?i)\$[$\w]+\(|\$\((?![\w. -]*\))|\$\(DOLLAR\)": "what looks like a macro",
    r"\A\s|\s\Z": "a blank at its start or end",
    r'\A"|"\Z': "a quote at its start or end",
    r"\\\Z": "a backslash at its end",
}


def _refuse(what: str, text: str, rules: dict[str, str], remedy: str) -> None:
    for pattern, name in rules.items():
        if re.search(pattern, text):
            raise UsageError(
                f"{what} {shown(text)} holds {name}, which a submit file cannot express.",
                next_step=f"{remedy}.",
            )


def _quote_word(word: str) -> str:
    def quoted(text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def escaped(run: re.Match[str]) -> str:
        pairs, single = divmod(len(run[0]), 2)
        return "$$(DOLLARDOLLAR)" * pairs + "$''" * single

    if not re.search(_MACRO, word):
        return word if re.fullmatch(r"[^\s']+", word) else quoted(word)
    # An empty quotation hides `$NAME(` from condor_submit; the schedd's `$$(` has its own escape.
    return re.sub(_MACRO, escaped, re.sub(r"[\s']+", lambda run: quoted(run[0]), word))


def quote_arguments(words: Sequence[str]) -> str:
    """The value of `arguments` that gives a job exactly these words."""
    for word in words:
        _refuse("the argument", word, _INEXPRESSIBLE, "put the command in a script, and run that")
    return '"' + " ".join(map(_quote_word, words)).replace('"', '""') + '"'


def quote_value(what: str, text: str, remedy: str = "rename it") -> str:
    """The value of a key that takes one name."""
    _refuse(what, text, {**_INEXPRESSIBLE, **_INEXPRESSIBLE_BARE}, remedy)
    return text.replace("$(", "$(DOLLAR)(")


def quote_files(names: Sequence[str]) -> str:
    """The value of a transfer list."""
    remedy = "rename it, or put it in a folder and send that with --input"
    for name in names:
        _refuse("the file name", name, {",": "a comma"}, remedy)
    return ", ".join(quote_value("the file name", name, remedy) for name in names)


def render(sections: Sequence[tuple[str, dict[str, str]]]) -> str:
    """Each section is a comment and its lines. Lines with no value are left out."""
    blocks = [
        "".join(f"# {line}\n" for line in comment.splitlines())
        + "".join(f"{key} = {value}\n" for key, value in lines.items() if value)
        for comment, lines in sections
        if any(lines.values())
    ]
    return "\n".join(blocks)
