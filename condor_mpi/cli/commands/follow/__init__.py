"""Commands that tell about a job."""
