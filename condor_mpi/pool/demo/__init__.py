"""The job that `condor-mpi demo` runs."""
