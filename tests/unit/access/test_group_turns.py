"""Which group may gather, and the lines that make one."""

import pytest

from condor_mpi.access.groups import lines
from condor_mpi.access.groups.turns import Waiting, in_the_way
from condor_mpi.access.submit_file.syntax import statements
from condor_mpi.access.submit_file.templates import find_template


def deferred(cluster, owner):
    return Waiting(cluster, owner, 0, True, False)


def in_turn(cluster, owner, with_slot=0, is_fresh=True):
    return Waiting(cluster, owner, with_slot, False, is_fresh)


@pytest.mark.parametrize(
    ("waiting", "without_room", "obstacles"),
    [
        ([deferred(1, "a"), deferred(2, "a"), deferred(3, "b")], [], [None, 1, 1]),
        ([deferred(1, "a"), deferred(2, "a"), deferred(3, "b")], [1], [9, 1, None]),
        ([deferred(1, "a"), in_turn(2, "a", with_slot=1)], [], [2, None]),
        ([in_turn(1, "a"), in_turn(2, "b")], [], [None, 1]),
        (
            [in_turn(1, "a", is_fresh=False), deferred(2, "a"), deferred(3, "b")],
            [],
            [None, 1, None],
        ),
    ],
    ids=["oldest", "no-room", "under-way", "at-once", "gets-no-slot"],
)
def test_whose_turn_it_is(waiting, without_room, obstacles):
    found = [in_the_way(one, waiting, lambda c: 9 * (c in without_room)) for one in waiting]
    assert found == obstacles


def test_the_template_has_the_lines_that_submit_writes():
    found = {one.spelled: one.value for one in statements(find_template("group").read_text())}
    streams = lines.streams("job-$(Cluster).out", "job-$(Cluster).err", keeps_errors=True)
    assert {**lines.policy("$(nodes)"), **lines.start_limit(), **streams}.items() <= found.items()
    assert found["requirements"].endswith(f" && {lines.AFTER_BACK_OFF}")
