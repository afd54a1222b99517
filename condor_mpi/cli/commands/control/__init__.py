"""Commands that act on a job."""
