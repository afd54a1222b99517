"""The job attributes by which a study's jobs are found."""

from __future__ import annotations

from condor_mpi.access.htcondor.schedd import REMOVED

STUDY = "CondorMpiStudy"  # its folder, on its DAGMan jobs and on its tasks
ROUND = "CondorMpiRound"  # on a DAGMan job: 1, and one more for each `retry`
TASK_LOG = "CondorMpiTaskLog"  # on an array's DAGMan job: the event log of its tasks
AFTER = "CondorMpiAfter"  # on a job that is held until others have ended: their ids
NEVER_RAN = "before it had run: "  # starts the reason for removing such a job
STILL_WAITS = f"{AFTER} =!= undefined && JobStatus != {REMOVED}"
IS_DUE = f"MY.{AFTER} =?= undefined"  # a requirement, so that no early release lets the job run
