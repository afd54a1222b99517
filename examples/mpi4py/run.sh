#!/bin/sh -e
# mpi4py on two nodes. If it is in a conda or virtual environment there, add --setup FILE with a
# FILE that activates it.
condor-mpi submit -N 2 -c 2 --wait "$@" "${PYTHON:-python3}" pi.py
