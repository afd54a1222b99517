"""How tests wait for a condition."""

import pytest
from support import WaitTimeout, wait_until


def test_wait_until_names_what_never_happened():
    with pytest.raises(WaitTimeout, match="for rain"):
        wait_until(lambda: False, 0, "rain")
