"""Commands that look inside a running job."""
