"""A look at the job's directory that fails is not taken for one that found nothing."""

import errno

import pytest
from support.simulation import Job, Scenario
from support.simulation.access_point import JobDirectory, Store

from condor_mpi.model.files.commit_rules import Survey
from condor_mpi.protocol.head.phases import preparing
from condor_mpi.protocol.requests import Prepare


def run_with_failing_surveys(monkeypatch, seconds):
    """Every name turns out to be taken, once a survey has succeeded."""

    def survey(directory, entries, checkpoint, others):
        directory.reach("survey")
        tries.append(world.time)
        if world.time < tries[0] + seconds:
            raise OSError(errno.EIO, "Input/output error")
        return Survey({entry.name: "a folder" for entry in entries})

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
    assert "directory could not be examined: Input/output error" in str(world.recorded("ended"))


@pytest.mark.parametrize(("failures", "exit_code", "made"), [(2, 0, [["out"]]), (1000, 125, [])])
def test_no_program_starts_without_the_folders_it_names(monkeypatch, failures, exit_code, made):
    def folders_among(store, paths):
        store.reach("folders_among")
        tries.append(paths)
        if len(tries) <= failures:
            raise ConnectionError
        return paths

    monkeypatch.setattr(Store, "folders_among", folders_among, raising=False)
    monkeypatch.setattr(preparing, "folders_needed", lambda commands: ["out"])
    tries, world = [], Job(Scenario()).next_attempt()
    world.faults.append("outage")
    world.run()
    asked = [one.folders for one in world.nodes[1].asked if isinstance(one, Prepare)]
    assert (world.exit_code, asked) == (exit_code, made)
