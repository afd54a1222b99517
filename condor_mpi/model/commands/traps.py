"""Tell from a shell script's text which signals it may handle."""

from __future__ import annotations

import re

from condor_mpi.model.values import signal_name

_COMMENT = r"(?:^|[ \t])#.*"
_STRING = r"""'[^']*'|"(?:\\[\s\S]|[^"\\])*\""""
_TRAP = rf"""\btrap[ \t]+(?:--[ \t]+)?(?:{_STRING}|\\.|[^\s'"\\])+((?:\\\n|[^\n;&|#])*)"""


def may_trap(script: str, number: int) -> bool:
    """Whether a `trap` names the signal, or takes a variable in a script that names it.

    A `trap` within quotes is some other shell's, unless it begins a line or follows `eval`. There
    it always counts, since a stray quote in a here-document could otherwise hide it.
    """
    name = signal_name(number).removeprefix("SIG")
    named = rf"(?i)\b(SIG)?({name}\b|{name[:-1]}\{{)"
    signals = " ".join(
        re.findall(rf"(?m){_COMMENT}|{_TRAP}|{_STRING}", script)
        + re.findall(rf"""(?m)(?:^[ \t]*|\beval[ \t]+['"]){_TRAP}""", script)
    )
    if re.search(rf"{named}|\b{number}\b", signals):
        return True
    return "$" in signals and bool(re.search(named, re.sub(f"(?m){_COMMENT}", "", script)))
