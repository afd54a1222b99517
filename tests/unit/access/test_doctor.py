"""`condor-mpi doctor`, on pools that are healthy and pools that are not."""

import pytest

from condor_mpi.access.htcondor.releases import known_faults


@pytest.mark.parametrize(
    ("version", "crashes"),
    [
        ("23.0.24", 1),
        ("23.0.25", 0),
        ("23.9.6", 1),
        ("23.10.24", 1),
        ("23.10.25", 0),
        ("24.0.7", 1),
        ("24.0.8", 0),
        ("24.7.3", 1),
        ("24.8.1", 0),
        ("25.10.1", 1),
        ("25.11.0", 0),
    ],
)
def test_fix_counts_only_in_its_own_series_and_later_ones(version, crashes):
    faults = known_faults(tuple(map(int, version.split("."))))
    assert sum("crash" in fault for fault in faults) == crashes
