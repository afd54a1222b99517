#!/bin/sh
# Each of two ranks adds up every other cell of the mesh, at the temperature $2.
awk -v t="$2" -v rank="$CONDOR_MPI_RANK" 'NR % 2 == rank { sum += t * $1 } END { print sum }' "$1" \
    >"energy.$CONDOR_MPI_RANK"
