"""The MPI installations on the test hosts, and programs compiled with them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from support.software.cache import CLONE, SOFTWARE, cached
from support.software.conda import conda_prefix
from support.software.image import DEBIAN_MPICH, SUITE, TESTING, run_in_image

_MPICH_HEADERS = "/usr/include/x86_64-linux-gnu/mpich"


@dataclass(frozen=True)
class Mpi:
    name: str
    suite = SUITE  # whose compiler builds its programs

    @property
    def prefix(self) -> Path:
        """The folder that holds `bin/mpirun`, on every host."""
        raise NotImplementedError

    def _compile_command(self, source: str) -> list[str]:
        return [f"{self.prefix}/bin/mpicc", source]

    def build(self, source: str | Path, *flags: str) -> Path:
        """Compile one C file, named from the clone's root; every host sees the binary's path."""
        source = CLONE / source
        files = {path.name: path.read_bytes() for path in [source, *source.parent.glob("*.h")]}
        command = [*self._compile_command(source.name), "-O1", "-o", source.stem, *flags, "-lm"]

        def compile_in(folder: Path) -> None:
            folder.mkdir()
            for name, content in files.items():
                (folder / name).write_bytes(content)
            run_in_image(*command, writable=folder, suite=self.suite)

        stem = SOFTWARE / "programs" / f"{source.stem}-{self.name}-{self.suite}"
        return cached(stem, (sorted(files.items()), command), compile_in) / source.stem


@dataclass(frozen=True)
class DebianMpi(Mpi):
    location: Path

    @property
    def prefix(self) -> Path:
        return self.location


class _TestingMpi(DebianMpi):
    suite = TESTING


@dataclass(frozen=True)
class CondaMpi(Mpi):
    package: str
    # The prefixes' own `mpicc` asks for conda's compiler, so gcc is called directly.
    link: str = "-lmpi"
    headers: str = "{prefix}/include"

    @property
    def prefix(self) -> Path:
        return conda_prefix(self.name, self.package)

    def _compile_command(self, source: str) -> list[str]:
        headers, lib = self.headers.format(prefix=self.prefix), self.prefix / "lib"
        return ["gcc", f"-I{headers}", source, f"-L{lib}", f"-Wl,-rpath,{lib}", self.link]


CONDA_MPIS = [
    CondaMpi("openmpi4", "openmpi=4.1.6"),
    CondaMpi("openmpi5", "openmpi=5.0.11"),
    CondaMpi("mpich", "mpich=5.0.2"),
    CondaMpi("mvapich", "mvapich=4.1"),
    # The runtime package has no headers, but Intel MPI shares MPICH's ABI.
    CondaMpi("intel", "impi_rt=2021.17", link="-l:libmpi.so.12", headers=_MPICH_HEADERS),
]
DEBIAN_MPIS = [DebianMpi("debian-openmpi", Path("/usr")), DebianMpi("debian-mpich", DEBIAN_MPICH)]
# Only the hosts of a pool with that suite have it.
OPEN_MPI_6 = _TestingMpi("openmpi6", Path("/usr"))
MPIS = {mpi.name: mpi for mpi in [*CONDA_MPIS, *DEBIAN_MPIS]}
