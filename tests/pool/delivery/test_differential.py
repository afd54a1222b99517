"""A slice of the differential campaign: a job leaves what a bare mpirun leaves, or says why not."""

import pytest
from support.campaigns.differential import Case
from support.campaigns.differential_draw import FAULTS


@pytest.mark.parametrize("seed", range(len(FAULTS)))  # the first seeds have each fault
def test_directory_is_as_after_a_bare_mpirun(pool, seed):
    case = Case(seed)
    assert case.run(pool) == [], "\n".join([case.title, *case.evidence])
