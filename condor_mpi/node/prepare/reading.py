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
from condor_mpi.process.mpi_programs import BLOCK, asks_a_question, calls_mpi_init
from condor_mpi.process.program import locate, start_of

_IMPORTS_MPI = re.compile(rb"(?m)^(from mpi4py import .*\bMPI\b|import mpi4py\.MPI)")


class Reader:
    """Finds and reads programs. `transferred` are the inputs' paths before they came to `cwd`."""

    def __init__(self, cwd: str, search_path: str, transferred: Collection[str] = ()) -> None:
        self._place = cwd, search_path, transferred

    def _start_of(self, word: str) -> bytes:
        return start_of(locate(word, *self._place), LONGEST)

    def script(self, command: Sequence[str]) -> JobScript | None:
        return script_in(command, self._start_of)

    def job_script(self, options: RunOptions, command: Sequence[str]) -> JobScript | None:
        """Return the job's program if it is a single script, which may then be a driver."""
        is_one = command and not (split_parts(options, command)[1:] or options.mpmd)
        return self.script(command) if is_one and not options.per_node else None

    def mpi_program(self, command: Sequence[str], depth: int = 2) -> str:
        """The name of a program in this command that will surely call MPI_Init, if there is one."""
        if asks_a_question(command):
            return ""
        if whole := self.script(command):
            script = whole.until_it_branches()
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
        is_one = calls_mpi_init(path) or _IMPORTS_MPI.search(start_of(path, BLOCK))
        return shown(program) if is_one else ""
