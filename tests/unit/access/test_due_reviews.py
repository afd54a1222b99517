"""The companion spends a process on its jobs only when that can help one."""

from condor_mpi.access.htcondor.schedd import IDLE, PARALLEL, RUNNING
from condor_mpi.access.scheduling.due import PATIENCE, DueReviews


def job(cluster, status=IDLE, starts=0, hosts=0):
    times = {"EnteredCurrentStatus": 1000, "NumShadowStarts": starts, "CurrentHosts": hosts}
    return {"ClusterId": cluster, "JobStatus": status, "JobUniverse": PARALLEL, **times}


def test_a_lone_job_that_starts_soon_needs_none():
    reviews = DueReviews()
    assert reviews.check([job(1)], 1001) is None
    assert reviews.check([job(1, RUNNING, 1)], 5000) is None


def test_a_job_that_waits_gets_one_and_then_one_a_minute():
    reviews = DueReviews()
    times = [now for now in range(1000, 1100) if reviews.check([job(1)], now) is not None]
    assert times == [1000 + PATIENCE, 1060 + PATIENCE]


def test_each_start_gives_the_next_job_its_turn():
    reviews, deferred = DueReviews(), job(2, hosts="/Expr(time() < 1600 ? MaxHosts : 0)/")
    assert reviews.check([job(1), deferred], 1001) == []
    assert reviews.check([job(1), deferred], 1002) is None
    assert reviews.check([job(1, RUNNING, 1), deferred], 1003) == []


def test_a_restart_is_looked_into_once_even_if_the_job_already_runs_again():
    reviews = DueReviews()
    assert reviews.check([job(1, RUNNING, 2)], 1001) == ["1"]
    assert reviews.check([job(1, RUNNING, 2)], 1002) is None
    assert reviews.check([job(1, IDLE, 2)], 1003) == ["1"]
    assert reviews.check([job(1, RUNNING, 3)], 1004) is None
