"""Orders of events that HTCondor logs only now and then."""

import time

import pytest

from condor_mpi.access.htcondor.event_log import EventLog
from condor_mpi.access.htcondor.schedd import COMPLETED, PARALLEL, bindings

QUEUED = 1_800_000_000
SUBMITTED = 0, "Job submitted from host: <127.0.0.1:9618>"
ALL_STARTED = 1, "Job executing on host: MPI_job"
SAID = 8, "condor-mpi: the reason"
BROKEN = 7, "Shadow exception!\n\tIt broke"


def started(starter, code=14):
    who = "Node 0" if code == 14 else "Job"
    where = f'\tSlotName: slot1@ep1\n\tCondorScratchDir = "/scratch/dir_{starter}"'
    return code, f"{who} executing on host: <127.0.0.1:9618>\n{where}"


@pytest.fixture
def job(tmp_path):
    def make(*events, **attributes):
        """Each event is its seconds after the submission, its proc, and its code and text."""
        with open(tmp_path / "log", "w") as log:
            for seconds, proc, (code, text) in events:
                when = time.strftime("%F %T", time.localtime(QUEUED + seconds))
                log.write(f"{code:03} (001.{proc:03}.000) {when} {text}\n...\n")
        ad = {"ClusterId": 1, "ProcId": 0, "JobUniverse": PARALLEL, "JobStatus": COMPLETED}
        ad.update(QDate=QUEUED, Iwd=str(tmp_path), UserLog="log", **attributes)
        return EventLog(bindings().classad.ClassAd(ad))

    return make


def test_a_shadow_that_reconnects_logs_a_start_that_is_no_restart(job):
    events = (0, 0, SUBMITTED), (1, 0, started(7)), (5, 0, SAID), (9, 0, started(7))
    log = job(*events, JobCurrentStartDate=QUEUED + 1)
    assert (log.broken_runs(), log.messages()) == ([], ["the reason"])


def test_a_start_under_another_starter_is_a_restart(job):
    events = (0, 0, SUBMITTED), (1, 0, started(7)), (5, 0, SAID), (9, 0, started(8))
    log = job(*events, JobCurrentStartDate=QUEUED + 9)
    assert (len(log.broken_runs()), log.messages()) == (1, [])


def test_a_message_outlives_the_other_nodes_start_and_a_shadow_that_only_logs_the_end(job):
    events = (0, 0, SUBMITTED), (1, 0, started(7)), (2, 0, SAID), (3, 0, ALL_STARTED)
    assert job(*events, JobCurrentStartDate=QUEUED + 6).messages() == ["the reason"]


def test_a_proc_that_materializes_an_hour_late_is_not_in_another_time_zone(job):
    events = (0, 0, SUBMITTED), (3600, 1, SUBMITTED), (3601, 1, started(7, 1)), (3609, 1, BROKEN)
    [run] = job(*events, JobUniverse=5, ProcId=1).broken_runs()
    assert (run.start, run.end) == (QUEUED + 3601, QUEUED + 3609)


def test_a_release_shows_a_hold_that_a_hanging_shadow_has_not_logged(job):
    released = 13, "Job was released.\n\tvia condor_release"
    events = (0, 0, SUBMITTED), (1, 0, started(7)), (60, 0, released), (70, 0, started(8))
    [run] = job(*events, JobCurrentStartDate=QUEUED + 70).broken_runs()
    assert (run.how, run.end) == ("held", QUEUED + 60)
