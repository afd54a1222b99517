#!/bin/sh -e
# Runs once, on node 0: decompose, solve, reconstruct, as with OpenFOAM.
for rank in 0 1 2 3; do
    mkdir -p "case/processor$rank"
    echo $((rank + 1)) >"case/processor$rank/input"
done
condor-mpi-bcast case

mpirun -n 4 sh -c 'cd case/processor$CONDOR_MPI_RANK; n=$(cat input); echo $((n * n)) >result'

condor-mpi-gather 'case/processor*'
echo squares: $(cat case/processor*/result)
