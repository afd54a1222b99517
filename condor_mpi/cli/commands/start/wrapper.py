"""Write the wrapper that a submit file names as its executable.
Run options given here, after those in the HTCondor setting CONDOR_MPI_OPTIONS,
become the wrapper's defaults.
"""

from __future__ import annotations

from condor_mpi.cli.display.text import note, printable
from condor_mpi.cli.parser import Parser
from condor_mpi.cli.run_options import parse_with_run_options
from condor_mpi.model.values import shown, some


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

    path = arguments.output
    if secrets := write_wrapper(path, [*options, *rest], arguments.python, site_options()):
        note(
            printable(
                f"only you can read {shown(path)}, because it holds {some(secrets)}. "
                "`chmod a+rx` shares it."
            )
        )
    return 0
