"""A table that stays small however long a job runs."""

from __future__ import annotations

from condor_mpi.model.hints import Callable, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(dict[K, V]):
    """A dict of the `most` keys that were set last. `on_drop` gets each key that is pushed out."""

    def __init__(self, most: int, on_drop: Callable[[K], object] = lambda key: None) -> None:
        super().__init__()
        self._most, self._on_drop = most, on_drop

    def __setitem__(self, key: K, value: V) -> None:
        self.pop(key, None)
        super().__setitem__(key, value)
        if len(self) > self._most:
            self._on_drop(oldest := next(iter(self)))
            self.pop(oldest, None)
