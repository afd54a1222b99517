"""Check that a pool can run MPI jobs."""
