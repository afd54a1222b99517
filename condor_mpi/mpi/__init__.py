"""One adapter per launcher family: facts in, command line and environment out."""
