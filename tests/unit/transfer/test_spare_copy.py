"""Which of a group member's files travel twice."""

import pytest

from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.transfer.kept.spare_copy import left_out

MIB = 1 << 20


@pytest.mark.parametrize(
    ("sizes", "numbers"),
    [
        ([1, 2, 3], None),
        ([1, 17 * MIB, 2, 3, 16 * MIB], [1]),
        ([8 * MIB] * 130, [128, 129]),
        ([9 * MIB, *[8 * MIB] * 128, 1], [0]),
    ],
)
def test_the_smallest_gibibyte_is_taken(sizes, numbers):
    entries = [Entry(str(n), str(n), FILE, size, 0o644, 0, 0) for n, size in enumerate(sizes)]
    assert left_out(entries, ()) == numbers
