"""A slice of `benchmarks/orderings.py`."""

from collections import Counter

from simulation import simulate

ONCE_BROKEN = (67995,)


def test_no_ordering_of_events_breaks_a_rule():
    ends = Counter()
    for seed in (*range(1500), *ONCE_BROKEN):
        try:
            ends[simulate(seed)] += 1
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
    assert ends.keys() == {None, 0, 7, 125, 139, 143}, "the die no longer reaches every ending"
