import pytest
from support.jobs.groups import NOT_DEDICATED


@pytest.fixture
def pool(make_pool):
    """Three hosts with one slot of two CPUs each, and no dedicated scheduler."""
    return make_pool(slots=1, config=NOT_DEDICATED)
