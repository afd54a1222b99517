"""Commands for what jobs leave in `.condor-mpi/`."""
