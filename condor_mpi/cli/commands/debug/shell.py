"""Open a shell inside a running job, on any node.

It starts in the node's directory, with a rank's environment. It ends with the job.
"""

from condor_mpi.cli import interrupts
from condor_mpi.cli.job_arguments import add_node_option, chosen_node, job_parser, open_job


def main(argv: list[str]) -> int:
    parser = job_parser("shell", __doc__, "condor-mpi shell 412 --node 1")
    add_node_option(parser)
    arguments = parser.parse_args(argv)
    interrupts.unwind_on_termination()
    job = open_job(arguments)
    return job.shell(chosen_node(arguments, job))
