"""A *group* is one MPI job that runs as a cluster of ordinary jobs, which are its *members*."""
