"""The script that DAGMan runs again and again while a study waits for earlier jobs.

Once they have ended, it releases the study's job, or writes the tasks of its array. Their output
exists only then, so that is also when the inputs are worked out.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from condor_mpi.access.companion import starting as companion
from condor_mpi.access.errors import ScheddError
from condor_mpi.access.htcondor import condor_submit, schedd
from condor_mpi.access.study import earlier
from condor_mpi.access.study.attributes import AFTER, DUE, NEVER_RAN, STILL_WAITS
from condor_mpi.access.study.folder import Plan, StudyFolder
from condor_mpi.access.study.planning import write_tasks
from condor_mpi.access.study.submission import StudySubmission
from condor_mpi.batch.htcondor.job_attributes import (
    DIRECTIVES,
    ORIGINS,
    PLACES,
    RESUME_FROM,
    literal,
)
from condor_mpi.model.errors import OUR_FAILURE, TRY_AGAIN, CondorMpiError

# The attributes of the job's ad that can change when its inputs are worked out again.
_OF_THE_INPUTS = (
    "Arguments", "TransferInput", "TransferInputSizeMB", "DiskUsage", "PreserveRelativePaths",
    "In", "TransferIn", ORIGINS, PLACES, DIRECTIVES, RESUME_FROM,
)  # fmt: skip
_MOST_FAILURES = 120  # with DAGMan's pauses, that is at least ten minutes


def _release(study: StudyFolder, plan: Plan, job: StudySubmission) -> None:
    """Update the held job's ad with its inputs as they are now, and let the job run."""
    if resumed := plan.resume_from:
        folder = earlier.checkpoint_of(resumed, job.nodes, was_awaited=resumed in plan.after)
        job.attributes[RESUME_FROM] = literal(folder)
    (study.path / "released.sub").write_bytes(os.fsencode(text := job.text()))
    ad = condor_submit.expressions(text, job.directory)
    changes = {name: ad[name] for name in _OF_THE_INPUTS if name in ad}
    changes.setdefault("TransferIn", "true")  # HTCondor leaves out what is its default
    its = f"ClusterId == {plan.id}"
    with companion.turn(companion.inbox(), job.nodes, job.is_group) as turn:
        if not schedd.edit(its, {**changes, **turn, DUE: "true"}):
            raise ScheddError("the schedd refuses condor_qedit for the job.")
        schedd.release(its)
    if schedd.queued(f"{its} && {STILL_WAITS}", ["JobStatus"]):
        raise ScheddError("the schedd refuses condor_release for the job.")
    schedd.edit(its, {AFTER: "undefined"})  # so that a later hold is not taken for a wait


def _check(study: StudyFolder, plan: Plan) -> bool:
    """Return whether the wait is over. If it is, first release the job or write the tasks."""
    if not plan.values:
        waiting = f"ClusterId == {plan.id} && {STILL_WAITS}"
        if not (ads := schedd.queued(waiting, ["JobStatus"])):
            return True  # it has been removed
        if any(schedd.value(ad, "JobStatus") == schedd.IDLE for ad in ads):
            schedd.hold(waiting, "it still waits for other jobs")
    if not all([earlier.has_ended(one) for one in plan.after]):  # noqa: C419
        return False
    os.umask(plan.umask)
    job = StudySubmission(plan)
    write_tasks(study, plan, job) if plan.values else _release(study, plan, job)
    return True


def _check_patiently(study: StudyFolder, plan: Plan, queue_now: str) -> bool:
    """Run `_check`, and bear with a schedd that fails, up to `_MOST_FAILURES` times in a row.

    There is a limit because the queue could be listed just now: the schedd is up, so a failure that
    repeats will not go away. `queue_now` is that listing, which the script in `dag.py` compares
    with its next one.
    """
    failures = study.path / "failures"  # holds one byte for each failure in a row
    try:
        is_over = _check(study, plan)
    except ScheddError as error:
        print(error, file=sys.stderr)
        with failures.open("ab") as file:
            file.write(b".")
            if file.tell() < _MOST_FAILURES:
                return False
        failures.unlink()
        raise
    failures.unlink(missing_ok=True)
    if not is_over:
        (study.path / "seen").write_text(queue_now)
    return is_over


def main(study: StudyFolder, queue_now: str) -> int:
    plan = study.load()
    try:
        return 0 if _check_patiently(study, plan, queue_now) else TRY_AGAIN
    except (CondorMpiError, OSError) as error:
        text = error.message if isinstance(error, CondorMpiError) else str(error)
        plan.failure = " ".join(text.split()).rstrip(".")
        study.save(plan)
        if not plan.values:
            schedd.remove_all(f"ClusterId == {plan.id}", NEVER_RAN + plan.failure)
        return OUR_FAILURE


if __name__ == "__main__":
    sys.exit(main(StudyFolder(Path(sys.argv[1]).resolve()), sys.argv[2]))
