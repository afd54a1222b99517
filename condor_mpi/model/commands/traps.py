"""Tell from a shell script's text which signals it may handle."""

from __future__ import annotations

import re

from condor_mpi.model.values import signal_name

_COMMENT_OR_STRING = r"""(?m)(?:^|\s)#.*|'[^']*'|"(?:\\[\s\S]|[^"\\])*\""""
_LIST_OF_NAMES = r"""['"](\w+|[A-Z\d ]+)['"]"""


def may_trap(script: str, number: int) -> bool:
    """Whether the script names the signal, other than in a comment, a quoted text or an option.

    The name need not follow `trap`, as it can get there through a variable. A line that begins with
    `trap` always counts, since a stray quote in a here-document could otherwise hide it.
    """
    name = rf"(?<![-\w])(?<!-s )(?<!signal[= ])(SIG)?{signal_name(number).removeprefix('SIG')}\b"
    code = re.sub(
        _COMMENT_OR_STRING, lambda m: m[0] if re.fullmatch(_LIST_OF_NAMES, m[0]) else " ", script
    )
    in_code = re.search(rf"(?i){name}|\btrap\b.*\s{number}\b", code)
    return bool(in_code or re.search(rf"(?im)^[ \t]*trap\b[^#\n]*{name}", script))
