"""Take a stack with whichever debuggers the node has, or was sent. Everything here may block."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress

from condor_mpi.model.debug import backtraces
from condor_mpi.model.debug.backtraces import Frame
from condor_mpi.node.prepare.preparation import Preparation
from condor_mpi.process import children

_PATIENCE, _MOST_FRAMES = 12, 256
_GDB_SETTINGS = (
    "auto-load off",
    "print frame-arguments none",
    "width 0",
    "backtrace past-main off",
)


class Debuggers:
    def __init__(self, node: Preparation) -> None:
        # With no server to ask for symbols, nothing waits for the network.
        given = {**node.environment, **node.options.variables}
        self._environment = {**given, "DEBUGINFOD_URLS": "", "LC_ALL": "C"}
        self._host = node.site.host
        places = f"{node.site.workdir}:{self._environment.get('PATH', '')}:{os.defpath}"
        self._eu_stack, self._gdb, self._py_spy = (
            shutil.which(name, path=places) for name in ("eu-stack", "gdb", "py-spy")
        )

    def _run(self, *argv: str) -> str:
        try:
            return children.capture(argv, self._environment, timeout=_PATIENCE)
        except OSError as error:
            return f"{os.path.basename(argv[0])}: {error.strerror}"

    def _native(self, for_eu_stack: list[str], for_gdb: list[str]) -> tuple[list[Frame], str]:
        """Return the frames of compiled code, from eu-stack or else gdb, and all that it said."""
        frames, said = list[Frame](), ""
        if self._eu_stack:
            said = self._run(self._eu_stack, "-i", "-m", "-s", f"-n{_MOST_FRAMES}", *for_eu_stack)
            frames = backtraces.from_eu_stack(said)
        if self._gdb and not frames:
            settings = (word for one in _GDB_SETTINGS for word in ("-iex", f"set {one}"))
            trace = "-ex", f"bt {_MOST_FRAMES}"
            said = self._run(self._gdb, "-nx", "-batch", *settings, *trace, *for_gdb)
            frames = backtraces.from_gdb(said)
        return frames, said

    def _problem(self, said: str) -> str:
        if not (self._eu_stack or self._gdb):
            return f"no stack, as {self._host} has neither eu-stack (from elfutils) nor gdb"
        if "not permitted" in said:
            return f"no stack, as another debugger is attached, or {self._host} forbids tracing"
        return "no stack: " + re.sub(r"\d{3,}", "N", said.strip().rpartition("\n")[2][:200])

    def of_process(self, pid: int) -> tuple[list[str], str]:
        """Return the frames of the process's main thread, and why any are missing."""
        native, said = self._native(["-1", "-p", str(pid)], ["-p", str(pid)])
        python: list[Frame] = []
        problem = "" if native else self._problem(said)
        if backtraces.runs_python(native):
            problem = f"for Python's own frames, {self._host} needs py-spy"
        if self._py_spy and problem:
            said = self._run(self._py_spy, "dump", "--json", "--nonblocking", "--pid", str(pid))
            problem = f"py-spy says: {said.strip().partition(chr(10))[0]}" if native else problem
            with suppress(ValueError):
                python, problem = backtraces.from_py_spy(said, pid), ""
        return backtraces.simplify(native, python), problem

    def of_core(self, path: str, program: str) -> tuple[list[str], str]:
        native, said = self._native(["--core", path, "-e", program], [program, path])
        return backtraces.simplify(native), "" if native else self._problem(said)
