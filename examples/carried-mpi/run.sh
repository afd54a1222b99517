#!/bin/sh -e
# For nodes that have no MPI: MPICH's wheel travels with the job.
[ -d mpi ] || python3 -m pip install --prefix mpi mpich
mpi/bin/mpicc -O2 -o pi ../c/pi.c
condor-mpi submit -N 2 -c 2 --carry-mpi mpi --wait "$@" ./pi
