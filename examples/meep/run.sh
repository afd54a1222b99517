#!/bin/sh -e
# Meep from conda-forge (pymeep=*=mpi_mpich_*), with its environment active.
# The nodes need that environment at the same path, but share no directory.
condor-mpi submit -N 2 -c 2 --mpi-prefix "$CONDA_PREFIX" --wait "$@" \
  "$CONDA_PREFIX/bin/python" disc.py
