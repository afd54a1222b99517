#!/bin/sh -e
# Three steps, all queued at once: prepare an input, solve for three values, and collect the results.
prepare=$(condor-mpi submit -N 1 "$@" ./prepare.sh)
solves=$(condor-mpi submit --after "$prepare" --array 300,350,400 -N 2 "$@" ./solve.sh mesh.dat {})
collect=$(condor-mpi submit --after "$solves" -N 1 -i '*/energy.*' "$@" ./collect.sh)
condor-mpi wait "$collect"
cat table.txt
