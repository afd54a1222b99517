"""Find the job's queue blocks, and refuse a job that has lost some.

A *queue block* is one `queue` statement of a submit file, with its settings. The blocks are read
from the queue or the submit file. The nodes' own ClassAds will not do: $(Node) has been replaced in
them, and one block's ClassAd may be missing.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from condor_mpi.batch.htcondor.queries import queued_blocks
from condor_mpi.model import ads
from condor_mpi.model.commands.blocks import ONE_JOB_EACH, Block
from condor_mpi.model.errors import UsageError
from condor_mpi.model.files.file_system import FileSystem
from condor_mpi.model.values import shown
from condor_mpi.transfer import whole_files

_LONGEST = 1 << 20
_QUEUE = r"(?im)^[ \t]*queue\b(?![ \t]*=)(.*)"
_OF_THE_COMMAND = r"(?im)^[ \t]*(?:arg(?:ument)?s|env(?:ironment)?|input|initial_?dir)[ \t]*=(.*)"
_SAME_IN_ALL = r"(?i)\$\((node|cluster|clusterid)\)"


def find_blocks(
    job: ads.Ad, global_id: str, environment: Mapping[str, str], job_dir: FileSystem
) -> tuple[list[Block], list[str]]:
    """The blocks, if there are several and they can be known, and warnings. Raises UsageError."""
    count, name = int(job.number("TotalSubmitProcs") or 1), job.text("JobSubmitFile") or ""
    if count > 1 and len(blocks := queued_blocks(environment, global_id)) == count:
        return blocks, []
    text = _submit_file(job, name, job_dir)
    queues = re.findall(_QUEUE, text)
    if count == 1:
        if queues[1:] and not re.search(r"(?im)^\s*if\s", text):
            raise UsageError(
                f"{shown(name)} has {len(queues)} queue statements, but only the first was "
                "submitted, as DAGMan does it.",
                next_step="give each block a DAG node of its own. For one MPI world, write one "
                "block with `-n 1 ./a : -n 3 ./b`.",
            )
        return [], []
    unknown = (
        f"HTCondor has made one job of {count} queue blocks, and this node cannot ask the queue"
    )
    if not queues:
        return [], [f"warning: {unknown} whether they differ. All run the first block's command."]
    before, _, after = re.sub(_QUEUE, "\0", text, count=1).partition("\0")
    values = re.sub(_SAME_IN_ALL, "", "".join(re.findall(_OF_THE_COMMAND, before)))
    if re.search(_OF_THE_COMMAND, after) or "$" in values:
        raise UsageError(
            f"{unknown} for their commands, which {shown(name)} lets differ.",
            next_step=f"{ONE_JOB_EACH}. For one MPI world, write one block with "
            "`-n 1 ./a : -n 3 ./b`.",
        )
    return [], []


def _submit_file(job: ads.Ad, name: str, job_dir: FileSystem) -> str:
    """The submit file's text. Empty if it is missing, or has changed since the job was queued."""
    with suppress(OSError):
        found = whole_files.stat_or_none(job_dir, name) if name not in ("", "-") else None
        if found and found.size <= _LONGEST and found.mtime <= (job.number("QDate") or 0):
            return os.fsdecode(whole_files.read_file(job_dir, name))
    return ""
