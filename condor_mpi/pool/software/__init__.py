"""Find or download what the pool needs: HTCondor, an MPI and mpi4py."""
