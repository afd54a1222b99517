"""Copy files from a running job's node.
Files of the same names here are replaced.
"""

from __future__ import annotations

from condor_mpi.cli.display.text import note
from condor_mpi.cli.job_arguments import add_node_option, chosen_node, job_parser, open_job
from condor_mpi.model.values import plural, shown, some


def main(argv: list[str]) -> int:
    parser = job_parser("get", __doc__, "condor-mpi get 412 --node 1 dump.xyz --to peek")
    add_node_option(parser)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a file or folder on the node")
    parser.add_argument("--to", metavar="DIR", default=".", help="where to put them (default: .)")
    arguments = parser.parse_intermixed_args(argv)
    node = chosen_node(arguments, job := open_job(arguments))
    files = job.get(*arguments.paths, node=node, to=arguments.to)
    names = f": {some(shown(str(file)) for file in files)}" if files else "."
    note(f"got {plural(len(files), 'file')} from node {node}{names}")
    return 0
