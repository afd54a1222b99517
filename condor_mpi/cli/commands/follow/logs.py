"""Show a job's output or one of its files, while it runs or afterwards.
The job's stdout goes to stdout, and its stderr to stderr.
"""

from __future__ import annotations

from condor_mpi.cli.display.text import note
from condor_mpi.cli.job_arguments import job_parser, open_job


def main(argv: list[str]) -> int:
    parser = job_parser(
        "logs", __doc__, "condor-mpi logs 412 -f\ncondor-mpi logs 412 -f --file log.lammps"
    )
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    parser.add_argument("--node", metavar="N", type=int, help="only this node's")
    parser.add_argument("--rank", metavar="R", type=int, help="only this rank's")
    parser.add_argument("--attempt", metavar="N", type=int, help="only this attempt's, from 1")
    parser.add_argument("--file", metavar="PATH", help="a file on the node (default: node 0)")
    arguments = parser.parse_args(argv)
    job = open_job(arguments)

    from condor_mpi.cli.display.following import was_restarted, write_output

    attempt = None
    for piece in job.logs(
        follow=arguments.follow,
        node=arguments.node,
        rank=arguments.rank,
        attempt=arguments.attempt,
        file=arguments.file,
    ):
        if attempt and attempt != piece.attempt and was_restarted(job, attempt, piece.attempt):
            note(f"job {job.id} was restarted here; this is attempt {piece.attempt}.")
        attempt = piece.attempt
        write_output(piece)
    return 0
