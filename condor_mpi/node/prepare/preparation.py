"""Get one node ready, and find now whatever would stop the program from starting."""

from __future__ import annotations

import os

from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.installation import INTEL_MPI, OPEN_MPI, Installation
from condor_mpi.mpi import detect
from condor_mpi.mpi.adapter import search_paths
from condor_mpi.node.context import Context
from condor_mpi.node.net import interfaces
from condor_mpi.node.prepare.rank_environment import given_variables
from condor_mpi.process.children import capture
from condor_mpi.process.program import find_program, refuse_launcher
from condor_mpi.protocol.requests import Prepare, Prepared

_SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin")


def prepare(context: Context, request: Prepare) -> Prepared:
    site, options = context.site, context.options
    refuse_launcher(request.command[0], options)
    if options.keep_dir and not site.in_place:
        from condor_mpi.transfer import keep

        keep.check_keep_dir(options.keep_dir)
        for copy in keep.own_copies(options.keep_dir):
            if copy.expired:
                keep.remove(copy.path)
    printed = ""
    if context.setups or options.setup:
        from condor_mpi.node.prepare.setup import run_setup

        printed = run_setup(context)
    environment, fingerprint = {**context.environment, **given_variables(options)}, ""
    if not options.per_node:
        context.mpirun = _find_mpirun(context)
        prefix = detect.locate(context.mpirun).prefix
        environment.update(search_paths(prefix, environment))
        found = os.stat(context.mpirun)
        fingerprint = f"{os.path.realpath(context.mpirun)} {found.st_size} {int(found.st_mtime)}"
    mpi = context.mpi = identify(context) if site.node == 0 and context.mpirun else None
    if mpi and mpi.family in (OPEN_MPI, INTEL_MPI) and ":" in context.network.address:
        _check_has_ipv4(context.network.interface, mpi)
    if site.node == 0 or not options.script:
        search = environment.get("PATH", os.defpath)
        program = find_program(request.command[0], site.workdir, search, site.transferred)
        if mpi and options.mpi_check and not options.script:
            from condor_mpi.node.prepare import mismatch

            mismatch.check(mpi, program, request.command[1:], site.workdir, environment)
    context.folder.note_inputs()
    return Prepared(fingerprint, mpi, printed)


def _check_has_ipv4(interface: str, mpi: Installation) -> None:
    if all(":" in one.address for one in interfaces.addresses() if one.interface == interface):
        raise CondorMpiError(
            f"{interface} has only IPv6, over which the launcher of {mpi.title} cannot work.\n"
            "Next: use MPICH or MVAPICH, or name a network that has IPv4 with --interface."
        )


def identify(context: Context) -> Installation:
    job, prefix = context.environment, detect.locate(context.mpirun).prefix
    environment = {**job, **search_paths(prefix, job), "HOME": context.subfolder("home")}
    try:
        return detect.identify(context.mpirun, lambda argv: capture(argv, environment))
    except OSError as error:
        raise CondorMpiError(f"{context.mpirun} cannot be run: {error.strerror}.") from error


def _find_mpirun(context: Context) -> str:
    """The user's choice comes before the site's, and the site's before the distribution's."""
    if prefix := context.options.mpi_prefix:
        if found := detect.launcher_under(os.path.join(context.site.workdir, prefix)):
            return os.path.normpath(found)
        raise CondorMpiError(
            f"there is no MPI at {prefix} (--mpi-prefix): it has no bin/mpirun.\n"
            "Next: give the directory in which the MPI is installed on the execute hosts."
        )
    folders = context.environment.get("PATH", os.defpath).split(":")
    paths = [os.path.join(context.site.workdir, folder, "mpirun") for folder in folders if folder]
    on_path = [path for path in paths if os.path.isfile(path)]
    for path in on_path:
        if os.path.dirname(os.path.normpath(path)) not in _SYSTEM_FOLDERS:
            return path
    setting = context.site.setting("OPENMPI_INSTALL_PATH")
    if found := (detect.launcher_under(setting) if setting else None) or next(iter(on_path), None):
        return found
    raise CondorMpiError(
        "no MPI was found: there is no mpirun on PATH"
        + (f" or under OPENMPI_INSTALL_PATH ({setting})" if setting else "")
        + ".\nNext: name the MPI with --mpi-prefix DIR, or load it with --setup FILE."
    )
