"""The MPI's launcher and daemons, and the proxies between them and the ranks."""
