"""A node of an HTCondor job: its sandbox, its inputs and output, and what it can ask."""
