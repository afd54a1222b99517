"""A *group* is one MPI job that runs as several ordinary HTCondor jobs, its *members*."""
