"""Which files move between the nodes and the job's directory, and when."""
