"""Start, watch, signal and measure the ranks and the MPI's own processes."""
