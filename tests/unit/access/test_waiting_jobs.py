"""A job that waits for others is never taken for a held one, and never waits for ever."""

import pytest

from condor_mpi.access.errors import ScheddError
from condor_mpi.access.follow.lookup import JobInfo
from condor_mpi.access.follow.status import state_of
from condor_mpi.access.htcondor.schedd import HELD, IDLE, RUNNING, bindings
from condor_mpi.access.study import waiting
from condor_mpi.access.study.attributes import AFTER, DUE, STILL_WAITS
from condor_mpi.access.study.folder import Plan, StudyFolder
from condor_mpi.model.errors import TRY_AGAIN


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


def test_a_schedd_that_keeps_refusing_ends_the_wait_with_the_reason(tmp_path, monkeypatch):
    def check(study, plan):
        if not refusals.pop():
            return False
        raise ScheddError("the schedd refuses condor_qedit for the job.")

    refusals, removed = [True] * 120 + [False] + [True] * 100, []
    monkeypatch.setattr(waiting, "_check", check)
    monkeypatch.setattr(waiting.schedd, "remove_all", lambda *words: removed.append(words))
    study = StudyFolder.create(tmp_path)
    study.save(Plan(["true"], {}, 0o22, [], None, [], None, id=7))
    assert [waiting.main(study, "") for _ in range(221)] == [TRY_AGAIN] * 220 + [125]
    [(constraint, reason)] = removed
    assert (constraint, "refuses condor_qedit" in reason) == ("ClusterId == 7", True)
