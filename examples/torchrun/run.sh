#!/bin/sh -e
# PyTorch on two nodes, without MPI. If torchrun is not on their PATH, add --setup FILE with a FILE
# that activates its environment.
condor-mpi submit -N 2 -c 2 --per-node -i train.py --wait "$@" ./node.sh
