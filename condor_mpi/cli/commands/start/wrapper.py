"""Write the wrapper that a submit file names as its executable.
Run options given here, after those in the HTCondor setting CONDOR_MPI_OPTIONS,
become the wrapper's defaults.
"""

from __future__ import annotations

from condor_mpi.cli.parser import Parser
from condor_mpi.cli.run_options import parse_with_run_options


def main(argv: list[str]) -> int:
    parser = Parser(
        "wrapper", __doc__, "condor-mpi wrapper --mpi-prefix /opt/openmpi -o mpi-wrapper"
    )
    parser.usage = "%(prog)s [RUN OPTIONS] [--python PATH] -o FILE"
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    parser.add_argument(
        "--python", metavar="PATH", help="the nodes' Python (default: look for one)"
    )
    arguments, options, rest = parse_with_run_options(parser, argv)

    from condor_mpi.access.htcondor.site_options import site_options
    from condor_mpi.generator.bundle import write_wrapper

    write_wrapper(arguments.output, [*site_options(), *options, *rest], arguments.python)
    return 0
