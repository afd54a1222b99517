"""Submit, follow and inspect jobs on a test pool."""
