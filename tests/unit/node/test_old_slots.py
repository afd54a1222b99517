"""HTCondor itself evaluates which slots a restarted job may take."""

import time

import pytest

from condor_mpi.access.htcondor import schedd
from condor_mpi.batch.htcondor import old_slots
from condor_mpi.chirp.wire import LONGEST_WORD

MANY = [f"slot1_{n}@node{n}.cluster.example.org" for n in range(1000)]


def job_with(old, waited=0, **own):
    classad = schedd.bindings().classad
    job = classad.ClassAd({"JobCurrentStartDate": 100})
    own = {"Requirements": "TARGET.Cpus > 0", "OnExitRemove": "true", "OnExitHold": "true", **own}
    for key, text in old_slots.attributes(old, own.get, "100", time.time() - waited).items():
        assert len(text) < LONGEST_WORD
        job[key] = classad.ExprTree(text)
    return job


def matches(old, name, waited=0, cpus=1):
    slot = schedd.bindings().classad.ClassAd({"Name": name, "Cpus": cpus, "Requirements": True})
    return job_with(old, waited).symmetricMatch(slot)


@pytest.mark.parametrize(
    ("old", "taken", "refused"),
    [
        (["slot1@a", "slot2@B"], ["slot1@a", "slot2@b"], ["slot2@a", "slot1@aa", "slot1@c"]),
        (["slot1_4@a", "slot1_2@b"], ["slot1@a", "slot1_9@b"], ["slot2@a", "slot1_4@c"]),
        (["slot1@a", "slot2@a"], ["slot3@a", "slot4_1@a"], ["slot1@b"]),
        (["slot1_1@glidein_1_2@a", "slot1@b"], ["slot1@glidein_1_2@a"], ["slot1@glidein_1_3@a"]),
        (["a", "slot1@b"], ["a"], ["b", "c"]),
        (MANY, [slot.replace("_", "_1") for slot in MANY[::37]], ["slot1@node1"]),
    ],
)
def test_only_the_old_slots_match(old, taken, refused):
    assert [name for name in (*taken, *refused) if matches(old, name)] == taken


def test_any_slot_that_fits_matches_after_the_wait():
    assert not matches(["slot1@a"], "slot1@b", waited=old_slots.WAIT - 60)
    assert matches(["slot1@a"], "slot1@b", waited=old_slots.WAIT + 2)
    assert not matches(["slot1@a"], "slot1@a", cpus=0)


def test_the_users_exit_policy_is_set_aside_for_this_start_only():
    job, names = job_with(["slot1@a"]), ("OnExitRemove", "OnExitHold")
    assert list(map(job.eval, names)) == [False, False]
    job["JobCurrentStartDate"] = 101
    assert list(map(job.eval, names)) == [True, True]


def test_an_expression_is_changed_only_once():
    first = old_slots.attributes(["slot1@a"], lambda name: "true", "100", 0)
    again = old_slots.attributes(["slot1@a"], first.get, "101", 0)
    assert first.keys() - again.keys() == {"Requirements", "OnExitRemove", "OnExitHold"}


def test_a_job_without_exit_rules_keeps_htcondors_defaults():
    job = job_with(["slot1@a"], OnExitHold="undefined", OnExitRemove="undefined")
    job["JobCurrentStartDate"] = 101
    assert "OnExitHold" not in job
    assert job.eval("OnExitRemove") is True


def test_it_asks_only_for_those_old_slots_that_it_needs():
    assert old_slots.wanted(["1@a", "1@b"], ["1@b", "1@c", "1@d"]) == ["1@a", "1@b", "1@c"]
