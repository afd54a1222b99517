"""Look up a job, read its state and output, and give it commands."""
