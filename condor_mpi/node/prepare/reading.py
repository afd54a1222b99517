"""Look at the program before it runs: is it a script that starts ranks, or an MPI program?"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from condor_mpi.model.commands.job_script import LONGEST, JobScript, script_in, without_prefixes
from condor_mpi.model.commands.parts import split_parts
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import shown
from condor_mpi.mpi import containers
from condor_mpi.process import threads
from condor_mpi.process.program import locate, start_of

_BLOCK, _OVERLAP = 1 << 20, 32
_QUESTION = re.compile(r"--?(h|help|V|version|\?)")
_STARTS_MPI = (
    b"\0MPI_Init\0", b"\0PMPI_Init\0", b"\0MPI_Init_thread", b"\0MPI_Init(", b"\0mpi_init_",
    b"\0PetscInitialize\0", b"\0PetscInitializeNo",
)  # fmt: skip
_IMPORTS_MPI = re.compile(rb"(?m)^(from mpi4py import .*\bMPI\b|import mpi4py\.MPI)")


def asks_a_question(command: Sequence[str]) -> bool:
    """A program may answer it before it starts MPI. In `-h 0.01`, the word means something else."""
    pairs = zip(command, (*command[1:], ""))
    return any(_QUESTION.fullmatch(word) and not re.match(r"[\d.]", after) for word, after in pairs)


def calls_mpi_init(executable: str) -> bool:
    """A program names its imports near its start, but a static MPI can lie anywhere in it."""
    if start_of(executable, 4) == b"\x7fELF":
        with suppress(OSError), open(executable, "rb", buffering=0) as file:
            block = b""
            while more := file.read(_BLOCK):
                threads.check()
                block = block[-_OVERLAP:] + more
                if any(name in block for name in _STARTS_MPI):
                    return True
    return False


class Reader:
    """`transferred` are the paths that inputs had before they were copied into `cwd`."""

    def __init__(self, cwd: str, search_path: str, transferred: Collection[str] = ()) -> None:
        self._place = cwd, search_path, transferred

    def _start_of(self, word: str) -> bytes:
        return start_of(locate(word, *self._place), LONGEST)

    def script(self, command: Sequence[str]) -> JobScript | None:
        return script_in(command, self._start_of)

    def job_script(self, options: RunOptions, command: Sequence[str]) -> JobScript | None:
        """The script that is the job's one program, and so may be its driver."""
        is_one = command and not (split_parts(options, command)[1:] or options.mpmd)
        return self.script(command) if is_one and not options.per_node else None

    def mpi_program(self, command: Sequence[str], depth: int = 2) -> str:
        """The name of a program in this command that will surely call MPI_Init, if there is one."""
        if asks_a_question(command):
            return ""
        if script := self.script(command):
            inner = (self.mpi_program(words, depth - 1) for words in script.commands() if depth)
            passed_on = command[1:] and re.search(r'(?m)^\s*(exec )?(env .*)?"?\$[@*]', script.text)
            return next(filter(None, inner), "") or (
                self.mpi_program(command[1:], depth - 1) if passed_on and depth else ""
            )
        program, *rest = without_prefixes(command) or command
        name = os.path.basename(program)
        if containers.drops_variables(name, rest):
            return f"the program in {name}"
        if name.startswith("python"):
            program = next((word for word in rest if word.endswith(".py")), program)
        path = locate(program, *self._place)
        is_one = calls_mpi_init(path) or _IMPORTS_MPI.search(start_of(path, LONGEST))
        return shown(program) if is_one else ""
