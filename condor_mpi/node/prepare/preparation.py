"""Get one node ready, and find early whatever would stop the program from starting."""

from __future__ import annotations

import _thread
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from condor_mpi.batch.site import Site
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.launch.installation import INTEL_MPI, OPEN_MPI, Installation
from condor_mpi.model.launch.limits import Limits
from condor_mpi.model.options import RunOptions
from condor_mpi.mpi import detect
from condor_mpi.node.net import interfaces
from condor_mpi.node.scratch import Scratch
from condor_mpi.process.children import capture
from condor_mpi.process.program import find_program, refuse_launcher
from condor_mpi.protocol.requests import Prepared

_SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin")


class Preparation:
    """The software on this node. Once `prepare` has run, its attributes hold what was found."""

    def __init__(
        self,
        site: Site,
        options: RunOptions,
        network: interfaces.Address,
        scratch: Scratch,
        environment: Mapping[str, str],
        setups: Sequence[tuple[str, str]] = (),
    ) -> None:
        self.site, self.options, self.network, self.scratch = site, options, network, scratch
        self._setups = setups  # scripts that the wrapper carries
        self.environment = dict(environment)  # the job's, and then what the setup scripts left
        self.chosen_variables = set(site.chosen_variables)
        self.limits = Limits()  # the resource limits that the setup scripts have changed
        self.mpirun = ""
        self._identified: dict[str, Installation] = {}  # by launcher
        self._identifying = _thread.allocate_lock()

    def look_ahead(self) -> None:
        """Ask the MPI for its version while the nodes meet, unless a setup script may pick one."""
        options, path = self.options, self.environment.get("PATH", os.defpath)
        if not (self._setups or options.setup or options.per_node):
            with suppress(CondorMpiError, OSError):  # `prepare` meets the same trouble
                self._identify(_find_mpirun(self.site, options.mpi_prefix, path))

    def prepare(self, programs: Sequence[str], folders: Sequence[str]) -> Prepared:
        site, options, job = self.site, self.options, self.environment
        for program in programs:
            refuse_launcher(program, options)
        for folder in folders:
            with suppress(OSError):  # then the program says what it lacks
                os.makedirs(os.path.join(site.workdir, folder))
        printed = fingerprint = ""
        if self._setups or options.setup:
            from condor_mpi.node.prepare.setup import run_setup

            printed, self.limits = run_setup(
                self._setups, options, site.workdir, self.scratch, job, self.chosen_variables
            )
        environment = {**job, **options.variables}
        if not options.per_node:
            self.mpirun = _find_mpirun(site, options.mpi_prefix, job.get("PATH", os.defpath))
            environment.update(detect.paths_for(self.mpirun, environment))
            found = os.stat(self.mpirun)
            fingerprint = f"{os.path.realpath(self.mpirun)} {found.st_size} {int(found.st_mtime)}"
        mpi = self.identify() if site.node == 0 and self.mpirun else None
        if mpi and mpi.family in (OPEN_MPI, INTEL_MPI) and ":" in self.network.address:
            _check_has_ipv4(self.network.interface, mpi)
        for program in programs:
            find_program(
                program, site.workdir, environment.get("PATH", os.defpath), site.transferred
            )
        return Prepared(fingerprint, mpi, printed)

    def identify(self) -> Installation:
        return self._identify(self.mpirun)

    def _identify(self, mpirun: str) -> Installation:
        with self._identifying:
            if mpirun not in self._identified:
                job, home = self.environment, self.scratch.subfolder("home")
                paths = detect.paths_for(mpirun, job)
                run = partial(capture, env={**job, **paths, "HOME": home})
                try:
                    self._identified[mpirun] = detect.identify(mpirun, run)
                except OSError as error:
                    raise CondorMpiError(f"{mpirun} cannot be run: {error.strerror}.") from error
            return self._identified[mpirun]


def _check_has_ipv4(interface: str, mpi: Installation) -> None:
    if all(":" in one.address for one in interfaces.addresses() if one.interface == interface):
        raise CondorMpiError(
            f"{interface} has only IPv6, over which the launcher of {mpi.title} cannot work.",
            next_step="use MPICH or MVAPICH, or name a network that has IPv4 with --interface.",
        )


def _find_mpirun(site: Site, prefix: str | None, search: str) -> str:
    """Return the path of the MPI's launcher.

    The user's choice comes first: --mpi-prefix, or a folder on PATH that is not the system's. Next
    is the site's OPENMPI_INSTALL_PATH, and last the MPI of the Linux distribution.
    """
    if prefix:
        if found := detect.launcher_under(os.path.join(site.workdir, prefix)):
            return os.path.normpath(found)
        raise CondorMpiError(
            f"there is no MPI at {prefix} (--mpi-prefix): it has no bin/mpirun.",
            next_step="give the directory in which the MPI is installed on the execute hosts.",
        )
    folders = search.split(":")
    paths = [os.path.join(site.workdir, folder, "mpirun") for folder in folders if folder]
    on_path = [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)]
    for path in on_path:
        if os.path.dirname(os.path.normpath(path)) not in _SYSTEM_FOLDERS:
            return path
    setting = site.setting("OPENMPI_INSTALL_PATH")
    if found := (detect.launcher_under(setting) if setting else None) or next(iter(on_path), None):
        return found
    raise CondorMpiError(
        "no MPI was found: there is no mpirun on PATH"
        + (f" or under OPENMPI_INSTALL_PATH ({setting})" if setting else "")
        + ".",
        next_step="name the MPI with --mpi-prefix DIR, or load it with --setup FILE.",
    )
