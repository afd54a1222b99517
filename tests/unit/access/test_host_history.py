"""Asking the execute hosts how a job's starters ended."""

from condor_mpi.access.htcondor.host_history import starter_ends


def test_hosts_that_cannot_be_asked_count_as_silent(monkeypatch):
    monkeypatch.setattr("sys.executable", "/no/such/python")
    assert starter_ends(["ep1"], 1, 0) == {}
