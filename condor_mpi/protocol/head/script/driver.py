"""The Slurm variables that a job script gets, and the message if it starts no ranks."""

from __future__ import annotations

import re

from condor_mpi.model.commands.job_script import JobScript
from condor_mpi.model.launch.layout import Layout
from condor_mpi.model.launch.variables import SRUN_VARIABLES
from condor_mpi.model.values import plural, some
from condor_mpi.protocol.head.attempt import Attempt


def slurm_variables(attempt: Attempt, script: JobScript, layout: Layout) -> dict[str, str]:
    """Return the SLURM_ variables for a script that was written for Slurm.

    SLURM_JOBID is set only if the script uses it, as it makes an MPI assume that it is under Slurm.
    """
    known = {
        "SLURM_NTASKS": layout.size,
        "SLURM_NPROCS": layout.size,
        "SLURM_NNODES": len(layout.counts),
        "SLURM_JOB_NUM_NODES": len(layout.counts),
        "SLURM_NTASKS_PER_NODE": max(layout.counts),
        "SLURM_CPUS_PER_TASK": layout.threads,
        "SLURM_CPUS_ON_NODE": layout.counts[0] * layout.threads,
        "SLURM_SUBMIT_DIR": attempt.nodes.members[0].workdir,
        "SLURM_JOB_ID": attempt.facts.paths.job.partition(".")[0],
        "SLURM_JOBID": attempt.facts.paths.job.partition(".")[0],
    }
    names = dict.fromkeys(re.findall(r"\$\{?(SLURM_\w+)", script.without_comment_lines()))
    given = {*SRUN_VARIABLES, *attempt.options.variables, *re.findall(r"(\w+)=", script.text)}
    given.update(["SLURM_ARRAY_TASK_ID"] * bool(attempt.facts.task))
    if unset := [name for name in names if name not in known and name not in given]:
        attempt.port.say(f"warning: {script.name} uses {some(unset)}, which only Slurm sets.")
    return {
        name: str(value) for name, value in known.items() if name != "SLURM_JOBID" or name in names
    }


def never_launched(script: JobScript, layout: Layout) -> tuple[str, str]:
    return (
        f"{script.name} ran once, as it seems to start the ranks itself. But it ended without "
        "starting any.",
        f"add --script if that is right, or --no-script for {plural(layout.size, 'rank')} of it.",
    )
