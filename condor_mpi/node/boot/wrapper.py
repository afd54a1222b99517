"""The entry point that a wrapper's shell header calls once it has found Python.

The wrapper is that header followed by a zip archive. The archive holds the node's sources, their
bytecode, `settings.json`, and psutil's compiled module, which must be unpacked to be imported.
"""

from __future__ import annotations

import gc
import os
import sys
from contextlib import suppress
from functools import partial

from condor_mpi.batch.site import Site
from condor_mpi.lean import ctypes, json, signal
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.hints import TYPE_CHECKING, Any
from condor_mpi.model.options import describe_options
from condor_mpi.node.boot.leaving import tell
from condor_mpi.node.boot.start import start
from condor_mpi.node.boot.supervisor import Origin
from condor_mpi.node.scratch import Scratch
from condor_mpi.process import procfs

if TYPE_CHECKING:
    from condor_mpi.node.boot.loader import Loader

_ENVIRONMENT_DESCRIPTOR = 9
_HELP = """\
usage: {name} [RUN OPTIONS] [--] PROGRAM [ARG...]
       {name} --kept [KEEP_DIR] ...  (as `condor-mpi kept`)

Runs an MPI program on the nodes of an HTCondor job. In a submit file:

  universe = parallel
  executable = {name}
  arguments = ./solver input.dat
  transfer_input_files = solver, input.dat
  machine_count = 3
  output = out.$(Node)
  error = err.$(Node)
  log = job.log
  queue

In a terminal, or in a Grid Engine, Torque or PBS job, it runs the program there.

Made by condor-mpi {version}, with these defaults: {defaults}

{options}
"""


def _job_environment() -> dict[str, str]:
    """Return the environment as it was when the wrapper was started.

    The header's shell drops some variables, and Python adds one. So the header passes the original
    on a descriptor.
    """
    with suppress(OSError, ValueError), open(_ENVIRONMENT_DESCRIPTOR, "rb") as file:
        if environment := procfs.parse_environment(bytes.fromhex(file.read().decode())):
            return environment
    return procfs.environment(os.getpid())


def _whole(descriptor: int) -> bytes:
    with open(f"/proc/self/fd/{descriptor}", "rb") as file:
        return file.read()


def _unpack(
    descriptor: int, loader: Loader, settings: dict[str, Any], site: Site, scratch: Scratch
) -> None:
    """Unpack psutil's compiled module and check that it loads. Close the wrapper's file."""
    try:
        folder = scratch.subfolder("modules")
        for module in settings["compiled"]:
            with open(f"{folder}/{os.path.basename(module)}", "wb") as file:
                file.write(loader.read(module))
    except OSError as error:
        raise CondorMpiError(f"cannot write to {site.scratch}: {error.strerror}.") from error
    try:
        for module in os.listdir(folder):
            ctypes.CDLL(f"{folder}/{module}")  # as good a check as importing psutil, and cheaper
    except OSError as error:
        raise CondorMpiError(
            f"the wrapper carries psutil for {settings['machine']}, which does not load on this "
            f"{os.uname().machine} host: {str(error).replace(f'{folder}/', '')}.",
            next_step="generate the wrapper on a machine like the execute hosts.",
        ) from error
    loader.unpacked.append(folder)
    os.close(descriptor)


def main(descriptor: int, loader: Loader) -> None:
    """`descriptor` is open on the wrapper's file."""
    gc.freeze()  # the header turned the collector off, so that it need not search the modules
    gc.enable()
    name, *words = sys.argv[1:]
    settings = json.loads(loader.read("settings.json"))
    environment = _job_environment()
    try:
        if words[:1] in (["--help"], ["-h"]):
            defaults = " ".join(settings["shown"]) or "none"
            fields = {"version": settings["version"], "options": describe_options()}
            os.write(1, os.fsencode(_HELP.format(name=name, defaults=defaults, **fields)))
            return
        if words[:1] == ["--kept"]:
            from condor_mpi.node.files.kept import manage

            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            raise SystemExit(manage(f"{name} --kept", words[1:]))
        unpack = partial(_unpack, descriptor, loader, settings)
        origin = Origin(
            partial(_whole, descriptor), settings["options"], settings["setups"], unpack
        )
        start(origin, words, environment)
    except CondorMpiError as error:
        tell(str(error))
        raise SystemExit(error.exit_code) from None
