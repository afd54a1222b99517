"""Every member that has read the same lines knows the same."""

from hypothesis import given
from hypothesis import strategies as st

from condor_mpi.model.groups import timing
from condor_mpi.model.groups.gather_log import Arrival, GatherLog


def arrived(node, time, holds=0, may_grow=False, started=None):
    started = time if started is None else started
    one = Arrival(f"{node}@{time}", node, "slot", started, holds, 30, may_grow, 3, time=time)
    return {"event": "arrived", **one._asdict()}


def gave_up(number, time, not_before=0):
    return {
        "event": "gave-up",
        "time": time,
        "number": number,
        "not_before": not_before,
        "hold": "",
    }


def read(*lines, size=2):
    (log := GatherLog(size)).take(lines)
    return log


def test_the_first_of_the_last_arrival_and_a_giving_up_decides():
    assert read(arrived(0, 0), arrived(1, 30), gave_up(1, 30)).try_of("0@0").is_complete
    late = read(arrived(0, 0), gave_up(1, 30, 60), arrived(1, 30))
    assert (late.try_of("0@0").is_complete, late.try_of("1@30"), late.failures) == (False, None, 1)


def test_a_member_that_vanished_long_ago_completes_no_try():
    log = read(arrived(0, 0), arrived(1, 1000))
    assert (log.try_of("1@1000").number, log.try_of("1@1000").is_complete) == (2, False)


def test_a_member_that_is_run_again_joins_only_the_next_try():
    log = read(arrived(0, 0), arrived(1, 1), arrived(1, 50))
    assert (log.tries[0].departed, log.try_of("1@50").number) == ({1}, 2)


def attempt(number, time, *slots, holds=0):
    for node, slot in enumerate(slots):
        yield {**arrived(node, time, holds), "slot": slot}
    yield {"event": "began", "time": time, "number": number, "attempt": number}


RETURNING = (
    *attempt(1, 0, "slot1_2@a.org", "b"),
    *attempt(2, 10, "slot1@c", "slot2@c"),
    {"event": "returning", "time": 20, "attempt": 1, "nodes": [0], "seconds": 100},
)


def test_a_group_insists_only_on_the_hosts_that_it_needs_and_until_it_has_them():
    wait = read(*RETURNING).returning
    assert (wait.rule_for(0), wait.rule_for(1)) == ((["a.org"], False), (["a.org"], True))
    assert read(*RETURNING, *attempt(3, 30, "c", "d")).returning.until == wait.until == 120
    assert read(*RETURNING, *attempt(3, 30, "c", "slot1@a.org")).returning is None


def test_slots_that_are_given_back_again_do_not_make_the_wait_longer_or_pass_for_held():
    again = *attempt(3, 30, "c", "d"), {**RETURNING[-1], "time": 40}
    assert read(*RETURNING, *again).returning.until == 120
    assert not read(*RETURNING, *again, arrived(0, 50, holds=1)).tries[2].was_held


def test_a_hold_renews_the_wait_for_hosts_unless_that_has_failed_or_was_ended():
    released = arrived(0, 500, holds=1)
    log = read(*RETURNING, released)
    assert (log.returning.until, log.tries[1].was_held) == (600, False)
    for end in ([{"event": "stay", "time": 30}], attempt(3, 130, "c", "d")):
        assert read(*RETURNING, *end, released).returning.until == 0


def test_only_tries_that_are_open_to_all_hosts_count():
    lines = *RETURNING, arrived(0, 100), gave_up(3, 130)
    assert read(*lines).failures == 0
    assert read(*lines, arrived(0, 140), gave_up(4, 170)).failures == 1


def test_the_wait_for_hosts_follows_the_programs_time_within_limits():
    waits = [timing.wait_for_hosts(ran, 300, is_default=True) for ran in (1, 3600, 10**6)]
    assert waits == [960, 3600, 21600]
    assert [timing.wait_for_hosts(1, own, is_default=False) for own in (60, 900)] == [120, 1560]


def test_only_the_default_timeout_grows_and_slow_input_extends_either():
    for may_grow, timeout in ((False, 30), (True, 60)):
        log = read(arrived(0, 0), gave_up(1, 30), arrived(0, 100, may_grow=may_grow, started=80))
        assert log.open_try.deadline == 100 + timeout + 20


def test_a_release_forgives_the_failures():
    log = read(arrived(0, 0), gave_up(1, 30, 500), arrived(0, 40, holds=1))
    assert (log.failures, log.open_try.number) == (0, 2)


def test_a_node_0_that_always_dies_at_once_holds_the_group():
    log = read(*(arrived(node, time) for time in range(4) for node in (0, 1)))
    assert [bool(each.hold) for each in log.tries] == [False] * 3 + [True] * 2


def test_slot_time_counts_failed_tries_and_the_wait_for_the_last_member():
    assert (
        read(arrived(0, 0), gave_up(1, 30), arrived(0, 90), arrived(1, 97)).slot_seconds(999) == 37
    )


anything = st.none() | st.integers(-2, 4) | st.floats() | st.text(max_size=2) | st.just([[1]])
times = st.integers(0, 200)
sound = st.one_of(
    st.builds(arrived, st.integers(-1, 3), times, st.integers(0, 2)),
    st.builds(gave_up, st.integers(0, 4), times, times),
    st.builds(
        lambda n, t: {"event": "left", "id": f"{n}@{t}", "time": t}, st.integers(0, 2), times
    ),
    st.just({"event": "closed", "number": 1, "hold": "", "time": 9}),
    st.just({"event": "ended", "exit_code": 3, "streams": [], "message": "", "time": 99}),
)
damaged = sound.flatmap(
    lambda line: st.builds(
        lambda key, value: {**line, key: value},
        st.sampled_from(sorted(line.keys() - {"event"})),
        anything,
    )
)


@given(st.lists(sound | damaged, max_size=30))
def test_any_lines_give_whole_teams_with_no_member_in_two(lines):
    log = read(*lines, size=3)
    teams = [each.members for each in log.tries if each.is_complete]
    assert all(sorted(team) == [0, 1, 2] for team in teams)
    ids = [one.id for team in teams for one in team.values()]
    assert len(ids) == len(set(ids))
    assert not any(each.is_open for each in log.tries[:-1])


@given(st.lists(sound, max_size=30))
def test_a_line_that_is_written_twice_changes_nothing(lines):
    def state(log):
        tries = [(t.members, t.is_complete, t.is_closed, t.departed) for t in log.tries]
        return tries, log.failures, log.not_before, log.ending, log.slot_seconds(500)

    twice = [line for line in lines for _ in range(2)]
    assert state(read(*twice, size=3)) == state(read(*lines, size=3))
