#!/bin/sh -e
# MPI and OpenMP: on each of two nodes, one rank with two threads.
mpicc -O2 -fopenmp -o hybrid hybrid.c
condor-mpi submit -N 2 --ranks-per-node 1 --threads-per-rank 2 --wait "$@" ./hybrid
