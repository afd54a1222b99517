#!/bin/sh -e
# A script that calls mpirun itself, on two nodes that share no file system.
condor-mpi submit -N 2 -c 2 --script --wait "$@" ./driver.sh
