"""Output gets its names only after a look at the job's directory."""

import errno

import pytest
from support.simulation import Job, Scenario
from support.simulation.access_point import JobDirectory

from condor_mpi.model.files.commit_rules import Survey


def run_with_failing_surveys(monkeypatch, seconds):
    """Every name turns out to be taken, once a survey has succeeded."""

    def survey(directory, entries, checkpoint):
        tries.append(world.time)
        if world.time < tries[0] + seconds:
            raise OSError(errno.EIO, "Input/output error")
        return Survey([entry.name for entry in entries])

    monkeypatch.setattr(JobDirectory, "survey", survey)
    tries, job = [], Job(Scenario())
    world = job.next_attempt()
    world.faults.append("outage")
    world.run()
    return world, job.access_point


@pytest.mark.parametrize("seconds", [1, 40])
def test_a_survey_that_fails_is_tried_again(monkeypatch, seconds):
    world, stored = run_with_failing_surveys(monkeypatch, seconds)
    assert world.exit_code == 0
    assert {".node-" in entry.name for entry in stored.manifests[1]} == {True}


def test_names_that_were_chosen_without_a_survey_are_not_recorded_as_the_result(monkeypatch):
    world, stored = run_with_failing_surveys(monkeypatch, 1000)
    assert (world.exit_code, stored.lines("final")) == (125, [])
