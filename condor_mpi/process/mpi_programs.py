"""Tell an MPI program by its executable. Reading an executable blocks."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from condor_mpi.process import threads
from condor_mpi.process.program import start_of

BLOCK, _OVERLAP = 1 << 20, 32
_QUESTIONS = {"--help", "--version"}
_MAYBE_QUESTIONS = {"-h", "-V", "-?", "-help", "-version", "--h", "--V", "--?"}
_STARTS_MPI = (
    b"\0MPI_Init\0", b"\0PMPI_Init\0", b"\0MPI_Init_thread", b"\0MPI_Init(", b"\0mpi_init_",
    b"\0PetscInitialize\0", b"\0PetscInitializeNo",
)  # fmt: skip


def asks_a_question(command: Sequence[str]) -> bool:
    """Whether the command asks for help or a version, so that the program may never start MPI.

    A short form, such as `-h`, counts only as the last word or before a redirection.
    """
    pairs = zip(command, (*command[1:], ">"))
    return any(
        word in _QUESTIONS or (word in _MAYBE_QUESTIONS and after.startswith((">", "<", "2>")))
        for word, after in pairs
    )


def calls_mpi_init(executable: str, only_start: bool = False) -> bool:
    """Whether the executable names a function that starts MPI.

    A program names its imports near its start, which is all that `only_start` reads. A statically
    linked MPI can lie anywhere in the file.
    """
    if start_of(executable, 4) == b"\x7fELF":
        with suppress(OSError), open(executable, "rb", buffering=0) as file:
            block = b""
            while not (only_start and block) and (more := file.read(BLOCK)):
                threads.check()
                block = block[-_OVERLAP:] + more
                if any(name in block for name in _STARTS_MPI):
                    return True
    return False
