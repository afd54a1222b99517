"""The release number, in a module of its own so that reading it costs nothing."""

MADE_BY = "made by condor-mpi"  # in the first 200 bytes of every wrapper
VERSION = "0.1.0"
