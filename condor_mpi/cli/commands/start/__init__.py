"""Commands that prepare or start a job."""
