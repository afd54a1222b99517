"""A node's use of the companion: a job on the access point that speeds up delivery."""
