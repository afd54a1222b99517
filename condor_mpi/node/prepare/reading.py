"""Look at the program before it runs: is it a script that starts ranks, or an MPI program?"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence

from condor_mpi.model.commands.job_script import LONGEST, JobScript, script_in, without_prefixes
from condor_mpi.model.commands.parts import split_parts
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import shown
from condor_mpi.mpi import containers
from condor_mpi.process.program import locate, start_of

_IMPORTS_END = 1 << 20  # the linker puts the names of a program's imports near its start
_QUESTION = re.compile(r"--?(h|help|V|version|\?)")
_STARTS_MPI = re.compile(rb"\0(MPI_Init|mpi_init_|PetscInitialize)")
_IMPORTS_MPI = re.compile(rb"(?m)^(from mpi4py import .*\bMPI\b|import mpi4py\.MPI)")
_DROPS_VARIABLES = {"--cleanenv", "--containall", "--clearenv"}


class Reader:
    """`transferred` are the paths that inputs had before they were copied into `cwd`."""

    def __init__(self, cwd: str, search_path: str, transferred: Collection[str] = ()) -> None:
        self._place = cwd, search_path, transferred

    def _start_of(self, word: str, size: int = LONGEST) -> bytes:
        return start_of(locate(word, *self._place), size)

    def script(self, command: Sequence[str]) -> JobScript | None:
        return script_in(command, self._start_of)

    def job_script(self, options: RunOptions, command: Sequence[str]) -> JobScript | None:
        """The script that is the job's one program, and so may be its driver."""
        is_one = command and not (split_parts(options, command)[1:] or options.mpmd)
        return self.script(command) if is_one and not options.per_node else None

    def mpi_program(self, command: Sequence[str], depth: int = 2) -> str:
        """The name of a program in this command that will surely call MPI_Init, if there is one."""
        if any(map(_QUESTION.fullmatch, command)):
            return ""
        if script := self.script(command):
            inner = (self.mpi_program(words, depth - 1) for words in script.commands() if depth)
            passed_on = command[1:] and re.search(r'(?m)^\s*(exec )?(env .*)?"?\$[@*]', script.text)
            return next(filter(None, inner), "") or (
                self.mpi_program(command[1:], depth - 1) if passed_on and depth else ""
            )
        program, *rest = without_prefixes(command) or command
        name = os.path.basename(program)
        if name in containers.COMMANDS and _DROPS_VARIABLES.intersection(rest):
            return f"the program in {name}"
        if name.startswith("python"):
            program = next((word for word in rest if word.endswith(".py")), program)
        start = self._start_of(program, _IMPORTS_END)
        pattern = _STARTS_MPI if start.startswith(b"\x7fELF") else _IMPORTS_MPI
        return shown(program) if pattern.search(start) else ""
