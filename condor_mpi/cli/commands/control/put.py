"""Copy files to a running job's node.
Each appears there whole, and replaces a file of its name.
"""

from __future__ import annotations

from condor_mpi.cli.display.text import note
from condor_mpi.cli.job_arguments import add_node_option, chosen_node, job_parser, open_job
from condor_mpi.model.values import plural


def main(argv: list[str]) -> int:
    parser = job_parser("put", __doc__, "touch STOP && condor-mpi put 412 STOP")
    add_node_option(parser)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a file or folder here")
    parser.add_argument("--to", metavar="DIR", default=".", help="the folder on the node")
    arguments = parser.parse_intermixed_args(argv)
    node = chosen_node(arguments, job := open_job(arguments))
    count = job.put(*arguments.paths, node=node, to=arguments.to)
    note(f"put {plural(count, 'file')} on node {node}.")
    return 0
