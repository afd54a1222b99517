"""What `why` reads."""

import time

import pytest

import condor_mpi
from condor_mpi.access.htcondor import schedd

QUEUED = 1_700_000_000
STARTED = 14, "Node 0 executing on host: <127.0.0.1:9618>\n\tSlotName: slot1@ep1"
USAGE = """\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Remote Usage
\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Local Usage
\t0  -  Run Bytes Sent By Job
\t0  -  Run Bytes Received By Job"""
EVENTS = [
    (0, "Job submitted from host: <127.0.0.1:9618>"),
    STARTED,
    (12, "Job was held.\n\tby a rule\n\tCode 3 Subcode 0"),
    STARTED,
    (8, "condor-mpi: waiting, and trying again: the disk is full"),
]


def make_job(tmp_path, monkeypatch, events, attributes):
    """Job 1, whose events lie one second apart."""
    with open(tmp_path / "log", "w") as log:
        for seconds, (code, text) in enumerate(events):
            when = time.strftime("%F %T", time.localtime(QUEUED + seconds))
            log.write(f"{code:03} (001.000.000) {when} {text}\n...\n")
    htcondor = schedd.bindings()
    ad = {"ClusterId": 1, "ProcId": 0, "JobUniverse": schedd.PARALLEL, "QDate": QUEUED}
    ad = htcondor.classad.ClassAd({**ad, "Iwd": str(tmp_path), "UserLog": "log", **attributes})
    monkeypatch.setattr(schedd, "find", lambda job: (ad, ad["JobStatus"] == schedd.RUNNING))


@pytest.mark.parametrize(("later", "restarts"), [(0, 0), (1, 0), (30, 1)])
def test_the_eviction_that_a_removal_causes_is_no_restart(tmp_path, monkeypatch, later, restarts):
    events = [*EVENTS[:2], (4, "Job was evicted.\n\t(0) CPU times\n" + USAGE)]
    removed = {"JobStatus": schedd.REMOVED, "EnteredCurrentStatus": QUEUED + 2 + later}
    make_job(tmp_path, monkeypatch, events, removed)
    assert len(condor_mpi.Job(1).why().restarts) == restarts


@pytest.mark.parametrize(
    "attributes", [{"JobStatus": schedd.RUNNING}, {"JobStatus": schedd.COMPLETED, "ExitCode": 125}]
)
def test_event_log_is_opened_once_for_restarts_and_messages(tmp_path, monkeypatch, attributes):
    make_job(tmp_path, monkeypatch, EVENTS, attributes)
    htcondor = schedd.bindings()
    opened, open_log = [], htcondor.JobEventLog
    monkeypatch.setattr(htcondor, "JobEventLog", lambda path: opened.append(path) or open_log(path))

    why = condor_mpi.Job(1).why()

    assert [restart.cause for restart in why.restarts] == ["it was held: by a rule"]
    assert "the disk is full" in why.text
    assert opened == [str(tmp_path / "log")]
