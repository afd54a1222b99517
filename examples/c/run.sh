#!/bin/sh -e
# A C program on two nodes, one rank per CPU. The nodes need the MPI of this mpicc.
mpicc -O2 -o pi pi.c
condor-mpi submit -N 2 -c 2 --wait "$@" ./pi
