"""List the files of a running job, on any node."""

from __future__ import annotations

import stat

from condor_mpi.cli.display.text import clock, print_json
from condor_mpi.cli.job_arguments import add_node_option, chosen_node, job_parser, open_job
from condor_mpi.model.values import shown

_TYPES = {"file": stat.S_IFREG, "folder": stat.S_IFDIR, "link": stat.S_IFLNK}


def main(argv: list[str]) -> int:
    parser = job_parser("ls", __doc__, "condor-mpi ls 412 --node 1 results", json=True)
    add_node_option(parser)
    parser.add_argument("paths", metavar="PATH", nargs="*", default=[], help="on the node")
    arguments = parser.parse_intermixed_args(argv)
    job = open_job(arguments)
    files = job.ls(*arguments.paths, node=chosen_node(arguments, job))
    if arguments.json:
        print_json(files)
        return 0
    width = max((len(str(file.size)) for file in files), default=0)
    for file in files:
        mode = stat.filemode(_TYPES[file.kind] | file.mode)
        target = f" -> {shown(file.target)}" if file.target else ""
        print(f"{mode}  {file.size:>{width}}  {clock(file.mtime)}  {shown(file.path)}{target}")
    return 0
