"""The `mpirun` and the copy commands that a --script program calls."""
