"""What node 0 finds out about the job before the others have joined."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from condor_mpi.batch.site import Site
from condor_mpi.model.errors import CondorMpiError, UsageError
from condor_mpi.model.files.ledger import Ledger
from condor_mpi.model.files.paths import RecordPaths
from condor_mpi.model.options import RunOptions
from condor_mpi.node.prepare.reading import Reader
from condor_mpi.protocol.head.attempt import Facts


def find_facts(
    site: Site,
    options: RunOptions,
    command: Sequence[str],
    ledger: Ledger,
    environment: Mapping[str, str],
) -> tuple[Facts, list[str], CondorMpiError | None]:
    """Return the facts, any warnings, and an error if the job must not run. Blocks."""
    paths, warnings = RecordPaths(site.job), list(site.warnings)
    facts = Facts(
        options,
        command,
        site.nodes,
        site.slots(),
        ledger,
        site.rules,
        paths,
        is_group=site.is_group,
        task=site.task,
        resume_from=site.resume_from,
    )
    try:
        blocks, doubts = site.blocks()
        facts, warnings = facts._replace(blocks=blocks), [*warnings, *doubts]
        if options.mpmd and not blocks:
            raise UsageError(
                "--mpmd needs several queue blocks, and a node that can ask the queue for them.",
                next_step="write one block with `-n 1 ./a : -n 3 ./b`, and drop --mpmd.",
            )
        search_path = {**environment, **options.variables}.get("PATH", os.defpath)
        script = Reader(site.workdir, search_path, site.transferred).job_script(options, command)
        facts = facts._replace(script=script)
        if script and options.script is None and script.is_driver():
            facts = facts._replace(options=options._replace(script=True), is_script_guessed=True)
        if script and "#SBATCH" in script.text and not site.has_read_directives:
            from condor_mpi.model.commands import slurm

            unapplied = slurm.not_applied(script, list(slurm.directives(script)))
            warnings += (f"warning: {text}" for text in unapplied)
    except CondorMpiError as error:
        return facts, warnings, error
    return facts, warnings, None
