"""A slice of the differential campaign: a job leaves what a bare mpirun leaves, or says why not."""

import pytest
from support.campaigns.differential import Case
from support.campaigns.differential_draw import FAULTS

SEEDS = {
    **{f"{fault}-{seed}": seed for seed, fault in enumerate(FAULTS)},
    "an input that a checkpoint lacks": 12,
    "the mode of a renewed input": 26,
    "an input in a checkpoint, shared": 60,
    "separate parts and recover": 67,
    "an input in a checkpoint, changed on one node": 68,
    "a read-only input that was renamed before a checkpoint": 116,
    "a new name for a linked input": 206,
    "a read-only input that --checkpoint names": 220,
    "a node that only empties a shared file": 291,
    "parts that clashed before a checkpoint": 332,
    "a hard link in a checkpoint": 380,
}


@pytest.mark.parametrize("seed", SEEDS.values(), ids=list(SEEDS))
def test_directory_is_as_after_a_bare_mpirun(pool, seed):
    case = Case(seed)
    assert case.run(pool) == [], "\n".join([case.title, *case.evidence])
