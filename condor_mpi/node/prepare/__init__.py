"""Setup scripts, finding the MPI and the program, and each rank's environment."""
