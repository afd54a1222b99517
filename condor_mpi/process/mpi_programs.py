"""Tell an MPI program by its executable. Reading one blocks."""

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
    """A program may answer it before it starts MPI. A short form counts only as the last word."""
    pairs = zip(command, (*command[1:], ">"))
    return any(
        word in _QUESTIONS or (word in _MAYBE_QUESTIONS and after.startswith((">", "<", "2>")))
        for word, after in pairs
    )


def calls_mpi_init(executable: str, only_start: bool = False) -> bool:
    """A program names its imports near its start, but a static MPI can lie anywhere in it."""
    if start_of(executable, 4) == b"\x7fELF":
        with suppress(OSError), open(executable, "rb", buffering=0) as file:
            block = b""
            while not (only_start and block) and (more := file.read(BLOCK)):
                threads.check()
                block = block[-_OVERLAP:] + more
                if any(name in block for name in _STARTS_MPI):
                    return True
    return False
