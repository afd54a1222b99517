"""`signal`, with plain numbers in place of enums."""

from _signal import *  # type: ignore[import-not-found]  # noqa: F403

from condor_mpi.lean.real import attributes_of

__getattr__ = attributes_of("signal")
