"""Refuse a program that was built for another MPI, under which it would run as copies of rank 0.

This reads the files that the command line leads to. What hides in a script or an image is caught
in MPI_Init instead; see `proxy`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.installation import MPICH_KIN, OPEN_MPI, Installation
from condor_mpi.model.values import shown
from condor_mpi.mpi import containers
from condor_mpi.mpi.adapter import search_paths
from condor_mpi.process import elf
from condor_mpi.process.program import start_of, which

# Commands that run one of their arguments.
_PREFIXES = {
    "env", "time", "timeout", "nice", "ionice", "nohup", "stdbuf", "setarch", "taskset", "chrt",
    "numactl", "hwloc-bind", "valgrind", "gdb", "strace", "perf", "nsys",
}  # fmt: skip


def built_for(library: str) -> str | None:
    """Open MPI's libraries have had the version 20 or 40 since 2016, MPICH's 12, MVAPICH's 0."""
    if not library.startswith(("libmpi.", "libmpi_mpifh", "libmpi_usempi", "libmpich", "libmpif")):
        return None
    version = library.partition(".so.")[2].partition(".")[0]
    if library.startswith("libmpi_") or version in ("20", "40"):
        return OPEN_MPI
    return MPICH_KIN if version in ("0", "12") else None


def check(
    mpi: Installation, program: str, words: Sequence[str], cwd: str, environment: Mapping[str, str]
) -> None:
    """`program` is the file that the command starts, and `words` are its arguments."""
    environment = {**environment, **search_paths(mpi.prefix, environment)}
    for name, path in _candidates(program, words, cwd, environment):
        for library in elf.libraries(path, _folders("LD_LIBRARY_PATH", cwd, environment)):
            if family := built_for(library):
                if (family == OPEN_MPI) == (mpi.family == OPEN_MPI):
                    return
                raise CondorMpiError(
                    f"{shown(name)} was built for {family} (it loads {library}), but the job's MPI "
                    f"is {mpi.title} ({mpi.launcher}).\n"
                    "Every process would take itself for rank 0 of 1.\n"
                    "Next: choose the program's own MPI with --mpi-prefix or --setup, or rebuild "
                    "the program. --no-mpi-check runs it all the same."
                )


def _folders(variable: str, cwd: str, environment: Mapping[str, str]) -> list[str]:
    return [os.path.join(cwd, folder) for folder in environment.get(variable, "").split(":")]


def _candidates(
    program: str, words: Sequence[str], cwd: str, environment: dict[str, str]
) -> Iterator[tuple[str, str]]:
    """The files that may hold the MPI calls, each with the name by which the user knows it.

    `environment` takes the assignments on the way, as in `env NAME=VALUE program`.
    """
    environment.setdefault("PATH", os.defpath)
    contained, rest = False, list(words)
    while (name := os.path.basename(program)) in _PREFIXES or name in containers.COMMANDS:
        contained |= name in containers.COMMANDS
        program = ""
        while rest and not program:
            word = rest.pop(0)
            path = os.path.normpath(os.path.join(cwd, word))
            if contained:  # a path outside the job's directory means another file in there
                is_ours = path.startswith(f"{cwd}/") and not word.endswith(".sif")
                program = (is_ours and which(path, "/")) or ""
            elif assignment := re.fullmatch(r"(?s)(\w+)=(.*)", word):
                environment[assignment[1]] = assignment[2]
            else:
                program = which(path if "/" in word else word, environment["PATH"] or "/") or ""
    yield name, program
    first = start_of(program, 256).partition(b"\n")[0]
    if not contained and first.startswith(b"#!") and b"python" in first:
        rest = [program]
        python = os.fsdecode(re.findall(rb"[^\s!]*python\S*", first)[0])
        program = which(python, environment["PATH"]) or ""
    if not contained and os.path.basename(program).startswith("python"):
        scripts = [os.path.join(cwd, word) for word in rest if not word.startswith("-")][:1]
        texts = (*map(os.fsencode, rest), *(start_of(path, 1 << 16) for path in scripts))
        if any(re.search(rb"(?m)^(from |import )?mpi4py\b", text) for text in texts):
            yield from (("mpi4py", module) for module in _mpi4py(program, cwd, environment))


def _mpi4py(python: str, cwd: str, environment: Mapping[str, str]) -> list[str]:
    """Its compiled module, if there is no doubt which.

    A wheel has one for each family, and only Python itself knows which installed copy it takes.
    """
    from glob import escape, glob

    prefix = escape(os.path.dirname(os.path.dirname(python)))
    given = [[escape(folder)] for folder in _folders("PYTHONPATH", cwd, environment)]
    own = f"{escape(environment.get('HOME', '/'))}/.local"
    installed = [f"{top}/lib*/python3*/*-packages" for top in (own, f"{prefix}/local", prefix)]
    for folders in (*given, installed):
        found = (path for folder in folders for path in glob(f"{folder}/mpi4py/MPI.*.so"))
        if modules := set(map(os.path.realpath, found)):
            return list(modules) if len(modules) == 1 else []
    return []
