"""Run an MPI program here: in a terminal, or in a Grid Engine, Torque or PBS job."""

from __future__ import annotations

import os

from condor_mpi.cli.parser import Parser
from condor_mpi.cli.run_options import parse_with_run_options


def main(argv: list[str]) -> int:
    parser = Parser("run", __doc__, "condor-mpi run -n 4 --time-limit 2h ./solver in.dat")
    parser.usage = "%(prog)s [RUN OPTIONS] [--] PROGRAM [ARG...]"
    _, options, command = parse_with_run_options(parser, argv)

    from condor_mpi.node.boot.start import start
    from condor_mpi.node.boot.supervisor import Origin
    from condor_mpi.process import procfs

    def wrapper() -> bytes:
        from condor_mpi.generator.bundle import make_wrapper

        return make_wrapper()

    environment = procfs.environment(os.getpid())  # Python adds LC_CTYPE to its own copy
    start(Origin(wrapper), [*options, "--", *command], environment)
