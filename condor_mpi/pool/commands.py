"""Run another program to its end, and leave nothing of it behind if we are interrupted."""

from __future__ import annotations

import os
import selectors
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from condor_mpi.model.errors import CondorMpiError

_QUOTED_LINES = 8


class CommandError(CondorMpiError):
    """A program failed. Callers that know the next step quote `evidence` in their own error."""

    def __init__(self, argv: Sequence[str], ending: str, stderr: str = "") -> None:
        self.evidence = quote_end(stderr) or f"    {os.path.basename(argv[0])} {ending}"
        super().__init__(f"`{shlex.join(argv)}` {ending}.\n{quote_end(stderr)}".rstrip())


def quote_end(text: str) -> str:
    """Indent the last lines of a program's output, to stand in an error message."""
    kept = [line.rstrip() for line in text.splitlines() if line.strip()]
    return "\n".join(f"    {line}" for line in kept[-_QUOTED_LINES:])


def run(
    argv: Sequence[str],
    *,
    timeout: float = 60,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_line: Callable[[str], None] | None = None,
) -> str:
    """Return the program's stdout; `on_line` also gets each line of it as it comes."""
    try:
        process = subprocess.Popen(
            argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise CommandError(argv, f"cannot be started: {error.strerror}") from None
    stdout, stderr = bytearray(), bytearray()
    with process:
        try:
            _collect(process, stdout, stderr, timeout, on_line)
        except subprocess.TimeoutExpired:
            ending = f"did not finish within {timeout:g} s"
            raise CommandError(argv, ending, stderr.decode(errors="replace")) from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        ending = f"ended with status {process.returncode}"
        raise CommandError(argv, ending, stderr.decode(errors="replace"))
    return stdout.decode(errors="replace")


def _collect(
    process: subprocess.Popen[bytes],
    stdout: bytearray,
    stderr: bytearray,
    timeout: float,
    on_line: Callable[[str], None] | None,
) -> None:
    assert process.stdout and process.stderr
    deadline = time.monotonic() + timeout
    passed_on = 0
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        while selector.get_map():
            ready = selector.select(deadline - time.monotonic())
            if time.monotonic() > deadline and process.poll() is None:
                raise subprocess.TimeoutExpired(process.args, timeout)
            if not ready and process.poll() is not None:
                return  # a child of the program keeps the pipes open
            for key, _ in ready:
                data = os.read(key.fd, 65536)
                key.data.extend(data)
                if not data:
                    selector.unregister(key.fileobj)
            if on_line:
                complete = stdout.rfind(b"\n") + 1
                for line in stdout[passed_on:complete].decode(errors="replace").splitlines():
                    on_line(line)
                passed_on = complete
    process.wait(max(deadline - time.monotonic(), 1))
