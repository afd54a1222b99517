"""HTCondor itself evaluates which slots a restarted job may take."""

import time

import pytest

from condor_mpi.access.htcondor import schedd
from condor_mpi.batch.htcondor import old_slots
from condor_mpi.chirp.wire import LONGEST_WORD

MANY = [f"slot1_{n}@node{n}.cluster.example.org" for n in range(1000)]


def matches(old, name, waited=0, start=100):
    classad = schedd.bindings().classad
    job = classad.ClassAd({"JobCurrentStartDate": start})
    job["EnteredCurrentStatus"] = int(time.time()) - waited
    for key, text in old_slots.attributes(old, "TARGET.Cpus > 0", "100").items():
        assert len(text) < LONGEST_WORD
        job[key] = classad.ExprTree(text)
    return job.symmetricMatch(classad.ClassAd({"Name": name, "Cpus": 1, "Requirements": True}))


@pytest.mark.parametrize(
    ("old", "taken", "refused"),
    [
        (["slot1@a", "slot2@B"], ["slot1@a", "slot2@b"], ["slot2@a", "slot1@aa", "slot1@c"]),
        (["slot1_4@a", "slot1_2@b"], ["slot1@a", "slot1_9@b"], ["slot2@a", "slot1_4@c"]),
        (["slot1@a", "slot2@a"], ["slot3@a", "slot4_1@a"], ["slot1@b"]),
        (MANY, [slot.replace("_", "_1") for slot in MANY[::37]], ["slot1@node1"]),
    ],
)
def test_only_the_old_slots_match(old, taken, refused):
    assert [name for name in (*taken, *refused) if matches(old, name)] == taken


def test_any_slot_matches_after_the_wait_or_another_start():
    assert not matches(["slot1@a"], "slot1@b", waited=old_slots.WAIT - 60)
    assert matches(["slot1@a"], "slot1@b", waited=old_slots.WAIT + 1)
    assert matches(["slot1@a"], "slot1@b", start=101)


def test_the_requirements_are_changed_only_once():
    changed = old_slots.attributes(["slot1@a"], "true", "100")["Requirements"]
    assert "Requirements" not in old_slots.attributes(["slot1@a"], changed, "101")
