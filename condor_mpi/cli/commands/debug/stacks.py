"""Show where every rank of a running job is, with equal stacks merged.

The nodes need eu-stack or gdb, and py-spy for Python. The job goes on afterwards.
"""

from condor_mpi.cli.display.text import note, print_json, printable
from condor_mpi.cli.job_arguments import job_parser, open_job
from condor_mpi.model.errors import OUR_FAILURE


def main(argv: list[str]) -> int:
    arguments = job_parser("stacks", __doc__, "condor-mpi stacks 412", json=True).parse_args(argv)
    job = open_job(arguments)
    stacks = job.stacks()
    if arguments.json:
        print_json(stacks)
    else:
        print(printable("\n".join(stack.text for stack in stacks)), flush=True)
    if any("needs py-spy" in one.text for one in stacks):
        note(f"py-spy can also be sent, as with `condor-mpi put {job.id} --node N py-spy`.")
    return 0 if any(stack.frames for stack in stacks) else OUR_FAILURE
