"""The job attributes by which a study's jobs are found, and expressions that test them.

A job that waits for others is queued as held, and is released once they have ended.
"""

from __future__ import annotations

from condor_mpi.access.htcondor.schedd import HELD, IDLE

STUDY = "CondorMpiStudy"  # on a study's DAGMan jobs and tasks: the study's folder
ROUND = "CondorMpiRound"  # on a DAGMan job: 1, and one more for each `retry`
TASK_LOG = "CondorMpiTaskLog"  # on an array's DAGMan job: the event log of its tasks
AFTER = "CondorMpiAfter"  # on a job that is held until others have ended: their ids
NEVER_RAN = "before it had run: "  # starts the reason for removing such a job
DUE = "CondorMpiDue"  # true once those jobs have ended, and this job's inputs are worked out
IS_DUE = f"(MY.{DUE} =?= true)"  # a requirement, so that no early release lets the job run
STILL_WAITS = f"{AFTER} =!= undefined && (JobStatus == {HELD} || JobStatus == {IDLE} && !{IS_DUE})"
