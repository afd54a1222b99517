"""What `why` reads."""

import time

import pytest

import condor_mpi
from condor_mpi.access.htcondor import schedd

QUEUED = 1_700_000_000
STARTED = 14, "Node 0 executing on host: <127.0.0.1:9618>\n\tSlotName: slot1@ep1"
EVENTS = [
    (0, "Job submitted from host: <127.0.0.1:9618>"),
    STARTED,
    (12, "Job was held.\n\tby a rule\n\tCode 3 Subcode 0"),
    STARTED,
    (8, "condor-mpi: waiting, and trying again: the disk is full"),
]


@pytest.mark.parametrize(
    "attributes", [{"JobStatus": schedd.RUNNING}, {"JobStatus": schedd.COMPLETED, "ExitCode": 125}]
)
def test_event_log_is_opened_once_for_restarts_and_messages(tmp_path, monkeypatch, attributes):
    with open(tmp_path / "log", "w") as log:
        for seconds, (code, text) in enumerate(EVENTS):
            when = time.strftime("%F %T", time.localtime(QUEUED + seconds))
            log.write(f"{code:03} (001.000.000) {when} {text}\n...\n")
    htcondor = schedd.bindings()
    ad = {"ClusterId": 1, "ProcId": 0, "JobUniverse": schedd.PARALLEL, "QDate": QUEUED}
    ad = htcondor.classad.ClassAd({**ad, "Iwd": str(tmp_path), "UserLog": "log", **attributes})
    monkeypatch.setattr(schedd, "find", lambda job: (ad, ad["JobStatus"] == schedd.RUNNING))
    opened, open_log = [], htcondor.JobEventLog
    monkeypatch.setattr(htcondor, "JobEventLog", lambda path: opened.append(path) or open_log(path))

    why = condor_mpi.Job(1).why()

    assert [restart.cause for restart in why.restarts] == ["it was held: by a rule"]
    assert "the disk is full" in why.text
    assert opened == [str(tmp_path / "log")]
