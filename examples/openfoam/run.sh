#!/bin/sh -e
# Heat in a plate, by OpenFOAM from conda-forge, with its environment active.
# The nodes need that environment at the same path, but share no directory.
blockMesh
decomposePar -force
# As packaged, the solver loads a library that only runs serially, under mpirun too.
parallel=$(echo "$CONDA_PREFIX"/lib/mpich*/libPstream.so)
condor-mpi submit -N 2 -c 2 --mpi-prefix "$CONDA_PREFIX" -x WM_PROJECT_DIR -x LD_PRELOAD="$parallel" \
  -i system -i constant -i 'processor*' --wait "$@" laplacianFoam -parallel
reconstructPar
