"""A job that waits for others is never taken for a held one."""

import pytest

from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.status import state_of
from condor_mpi.access.htcondor.schedd import HELD, IDLE, RUNNING, bindings
from condor_mpi.access.study.attributes import AFTER, DUE, STILL_WAITS


@pytest.mark.parametrize(
    ("attributes", "state", "waits"),
    [
        ({"JobStatus": HELD, AFTER: "1.0"}, "idle", True),
        ({"JobStatus": IDLE, AFTER: "1.0"}, "idle", True),  # released too early
        ({"JobStatus": HELD, AFTER: "1.0", DUE: True}, "idle", True),  # about to be released
        ({"JobStatus": IDLE, AFTER: "1.0", DUE: True}, "idle", False),
        ({"JobStatus": RUNNING, AFTER: "1.0", DUE: True}, "running", False),
        ({"JobStatus": HELD, DUE: True}, "held", False),
    ],
)
def test_each_step_of_its_release(tmp_path, attributes, state, waits):
    classad = bindings().classad
    ad = classad.ClassAd({"ClusterId": 2, "ProcId": 0, "Iwd": str(tmp_path), **attributes})
    info = JobInfo.of_ad(ad, queued=True)
    assert (state_of(info), bool(info.waits_for)) == (state, waits)
    assert classad.ExprTree(STILL_WAITS).eval(ad) is waits
