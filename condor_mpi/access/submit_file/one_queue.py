"""Turn a file's several queue statements into one, as HTCondor refuses a second from 25.14 on.

A *block* is one queue statement with the settings that it uses. Each setting that differs between
blocks gets one macro for each block. `$(Process)`, which counts the blocks, chooses among them.
"""

from __future__ import annotations

import re

from condor_mpi.access.submit_file.syntax import QUEUE, Statement, statements

NOTE = "HTCondor 25.14 refuses a second queue statement, so one now queues every block."
BY_HAND = (
    "HTCondor 25.14 refuses a second queue statement, and DAGMan may read only the first. Join "
    "them into one `queue NAME from (...)`, with a line for each block."
)
_MOVED = "# condor-mpi: this has moved to the last queue statement."
# The keys that may differ between blocks. For these, an empty value is the same as none.
_OF_A_BLOCK = (
    r"arguments|environment|input|output|error|machine_count|request_\w+|requirements|rank|"
    r"transfer_input_files"
)


def with_one_queue(text: str) -> str | None:
    """Return the text with one queue statement; None if we cannot be sure of its meaning."""
    every = list(statements(text))
    *earlier, last = queues = [one for one in every if one.key == QUEUE]
    before_last = [one for one in every if one.number < last.number]
    keys = {one.key: None for one in before_last if one.spelled and one.number > queues[0].number}
    moved = [one for one in before_last if one.key in keys]
    if (
        any(one.value not in ("", "1") for one in queues)
        or any(re.match(r"(?i)\s*(if|include)\b", one.lines[0]) for one in every if not one.key)
        or not all(_can_move(one, text) for one in moved)
    ):
        return None
    settings = []
    for key in keys:
        for block, queue in enumerate(queues):
            values = [one.value for one in moved if one.key == key and one.number < queue.number]
            settings.append(f"block{block}_{key} = {values[-1] if values else ''}".rstrip())
        settings.append(f"{key} = $(block$(Process)_{key})")
    lines: list[str] = []
    for one in every:
        was = [f"# was: {line}" for line in one.lines]
        if one is last:
            lines += f"# condor-mpi: {NOTE}", *was, *settings, f"{QUEUE} {len(queues)}"
        else:
            lines += (_MOVED, *was) if one in moved or one in earlier else one.lines
    return "".join(f"{line}\n" for line in lines)


def _can_move(one: Statement, text: str) -> bool:
    """Whether the setting means the same once it has moved to the last queue statement."""
    use = rf"(?i)\$\({re.escape(one.spelled)}\)"
    is_known = re.fullmatch(_OF_A_BLOCK, one.key) or (
        one.key.isidentifier() and re.search(use, text)
    )
    return bool(is_known) and not re.search(use, one.value) and "@=" not in one.lines[0]
