"""Queue the DAGMan job for one round of a study.

DAGMan only decides when each task is queued. How a task has ended is read from the event log.

A round that must wait for earlier jobs starts with a step that runs no job, only a script. Until
those jobs have ended, the script exits with a code that makes DAGMan run it again later.
"""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from pathlib import Path

from condor_mpi.access.companion import starting as companion
from condor_mpi.access.errors import ScheddError
from condor_mpi.access.htcondor import condor_submit
from condor_mpi.access.study.attributes import ROUND, STILL_WAITS, STUDY, TASK_LOG
from condor_mpi.access.study.folder import Plan, StudyFolder
from condor_mpi.access.submit_file import submit_text
from condor_mpi.batch.htcondor.job_attributes import literal
from condor_mpi.model.errors import TRY_AGAIN

_CHECK_EVERY = 5
_SETTINGS = {
    "DAGMAN_USE_DIRECT_SUBMIT": "false",  # condor_submit has checked the tasks' files
    "DAGMAN_USE_STRICT": "0",  # or it refuses a directory below /tmp
    "DAGMAN_USER_LOG_SCAN_INTERVAL": "1",
    "DAGMAN_MAX_RESCUE_NUM": "0",
    "DAGMAN_MAX_JOB_HOLDS": "0",
    "DAGMAN_MAX_SUBMIT_ATTEMPTS": "4",
    "DAGMAN_VERBOSITY": "2",
}
# The wait can last for weeks. So Python starts only when the queue changes, or after ten minutes.
_CHECK = """#!/bin/sh
export {variables}
now=$(condor_q -constraint {constraint} -af ClusterId JobStatus) || exit {again}
now="$(($(date +%s) / 600)) $now"
[ "$now" != "$(cat {folder}/seen 2>/dev/null)" ] || exit {again}
exec {python} -m condor_mpi.access.study.waiting {folder} "$now" 2>>{folder}/check.err
"""


def _write_check(study: StudyFolder, plan: Plan) -> None:
    """Write the script that checks whether the earlier jobs have ended."""
    watched = [
        StudyFolder(Path(one.path)).constraint
        if one.is_array
        else f"ClusterId == {one.id.partition('.')[0]}"
        for one in plan.after
    ]
    watched += [f"ClusterId == {plan.id}"] * (not plan.values)
    text = _CHECK.format(
        variables=shlex.join(f"{name}={text}" for name, text in companion.environment().items()),
        constraint=shlex.quote(" || ".join(watched)),
        again=TRY_AGAIN,
        folder=study.relative,
        python=shlex.quote(sys.executable),
    )
    (study.path / "check").write_bytes(os.fsencode(text))
    (study.path / "check").chmod(0o700)


def _write(study: StudyFolder, plan: Plan, waits: bool, is_parallel: bool) -> None:
    """Write the DAG of the plan's last round, and DAGMan's settings for it."""
    folder, tasks = study.relative, plan.rounds[-1]
    # The dedicated scheduler serves jobs in order, so many idle tasks would hold up other users.
    pace = {"DAGMAN_MAX_JOBS_IDLE": "2", "DAGMAN_MAX_SUBMITS_PER_INTERVAL": "1"}
    settings = {**_SETTINGS, "DAGMAN_MAX_JOBS_SUBMITTED": str(plan.max_running)}
    settings.update(pace if is_parallel else {})
    (study.path / "settings").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
    lines = [f"CONFIG {folder}/settings", *(f"JOB t{n} {folder}/task-{n}.sub" for n in tasks)]
    if waits:
        _write_check(study, plan)
        lines += ["JOB wait none NOOP", *(f"PARENT wait CHILD t{n}" for n in tasks)]
        lines.append(f"SCRIPT DEFER {TRY_AGAIN} {_CHECK_EVERY} PRE wait {folder}/check")
    (study.directory / study.dag(len(plan.rounds))).write_text("\n".join(lines) + "\n")


def queue(study: StudyFolder, plan: Plan, waits: bool, is_parallel: bool) -> int:
    """Queue the DAGMan job for the plan's last round, and return its cluster (its job number)."""
    number, inbox = len(plan.rounds), companion.inbox()
    _write(study, plan, waits, is_parallel)
    command = ["condor_submit_dag", "-no_submit", "-force", "-notification", "never"]
    try:
        done = subprocess.run(
            [*command, study.dag(number)], cwd=study.directory, capture_output=True
        )
    except OSError as error:
        raise ScheddError(f"condor_submit_dag cannot be run: {error.strerror}.") from error
    if done.returncode:
        said = " ".join(os.fsdecode(done.stderr + done.stdout).split())
        raise ScheddError(f"nothing was queued. condor_submit_dag said: {said}")
    attributes = {STUDY: literal(str(study.path)), ROUND: str(number)}
    if plan.values:
        title = f"condor-mpi array {plan.name}"
        attributes[TASK_LOG] = f'"{study.dag(number)}.nodes.log"'
        attributes.update(companion.attribute(inbox) if inbox else {})
    else:  # have HTCondor remove the job if it still waits when DAGMan ends, in any way
        title = f"condor-mpi wait of {plan.id}"
        attributes["OtherJobRemoveRequirements"] = f'"ClusterId == {plan.id} && {STILL_WAITS}"'
    lines = {"batch_name": submit_text.quote_value("--name", title, "choose another")}
    lines.update({f"MY.{name}": text for name, text in attributes.items()})
    text = os.fsdecode((study.directory / f"{study.dag(number)}.condor.sub").read_bytes())
    start = text[: text.rindex("\nqueue")]
    cluster = condor_submit.queue(
        f"{start}\n{submit_text.render([('', lines)])}queue\n", study.directory
    )
    companion.ensure_running(inbox if plan.values else None)
    return cluster
