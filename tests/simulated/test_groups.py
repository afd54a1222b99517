"""Gathering, and what a group's head makes of each fault. A slice of `benchmarks/orderings.py`."""

from dataclasses import replace

from support.simulation import Job, draw
from support.simulation.gathering import Pool


def test_competing_groups_all_run_once_and_no_member_waits_on_a_slot_for_long():
    reached = set()
    for seed in range(60):
        (pool := Pool(seed)).run()
        reached |= pool.reached
    assert reached == {
        "try", "early", "hold", "spreading hold", "release", "evict", "kill", "fault in an attempt",
    }  # fmt: skip


def test_a_group_ends_or_starts_again_as_its_fault_demands():
    reached = set()
    for seed in range(300):
        (job := Job(replace(draw(seed), is_group=True))).run()
        reached |= job.reached
    assert {"group ends", "group starts again", "return to a result"} <= reached
