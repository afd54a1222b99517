"""What ranks are started with: the MPI, their layout, their limits and their variables."""
