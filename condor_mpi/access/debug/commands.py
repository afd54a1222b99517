"""`exec` and `shell`, as the API offers them."""

from __future__ import annotations

import os
import signal
import sys
import termios
import tty
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Callable

from condor_mpi.access.debug.session import Executed, Session
from condor_mpi.access.errors import CommandError
from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.model.debug import frames
from condor_mpi.model.errors import UsageError
from condor_mpi.process.pipes import write_all

OnOutput = Callable[[int, str, bytes], object]
_STREAMS = {frames.STDOUT: "stdout", frames.STDERR: "stderr"}


def execute(
    info: JobInfo,
    argv: Sequence[str],
    node: int | None,
    source: int | None,
    on_output: OnOutput | None,
) -> list[Executed]:
    if not argv or not argv[0]:
        raise UsageError("no command was given.", next_step="name it after `--`.")
    session, gathered = (
        Session(info, node, argv),
        defaultdict[tuple[int, int], bytearray](bytearray),
    )
    with closing(session.output(source)) as output:
        for kind, at, data in output:
            on_output(at, _STREAMS[kind], data) if on_output else gathered[at, kind].extend(data)

    def text(at: int, kind: int) -> str:
        return gathered[at, kind].decode(errors="replace")

    return [
        Executed(at, code, text(at, frames.STDOUT), text(at, frames.STDERR), problem)
        for at, (code, problem) in sorted(session.ends.items())
    ]


def shell(info: JobInfo, node: int) -> int:
    if not os.isatty(0):
        raise UsageError("a shell needs a terminal.", next_step="use `condor-mpi exec`.")

    def size() -> list[int]:
        columns, rows = os.get_terminal_size(0)
        return [rows or 24, columns or 80]

    variables = {name: os.environ[name] for name in ("TERM", "SHELL") if name in os.environ}
    # A history file in the node's directory would be delivered as output.
    session = Session(info, node, [], size(), {**variables, "HISTFILE": os.devnull})
    sys.stdout.flush()
    with ExitStack() as stack:
        stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
        before = signal.signal(
            signal.SIGWINCH, lambda *_: session.send(frames.RESIZE, b"%d %d" % tuple(size()))
        )
        stack.callback(signal.signal, signal.SIGWINCH, before)
        tty.setraw(0, termios.TCSANOW)
        for frame in stack.enter_context(closing(session.output(0))):
            write_all(1, frame.data)
    code, problem = session.ends[node]
    if problem:
        raise CommandError(f"the shell was closed: {problem}.")
    return code
