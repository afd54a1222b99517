"""Hypothesis strategies that several tests use."""

from hypothesis import strategies as st

_PIECES = [
    *"$$()'\"\\ \t#,;=@[]é",
    "$(x)",
    "$$(",
    "$ENV(",
    "$Fn(",
    "$(a:",
    "$(DOLLAR)",
    "x",
    "queue",
]
WORDS = st.lists(st.sampled_from(_PIECES), max_size=6).map("".join)
