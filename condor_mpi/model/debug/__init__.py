"""Data for looking inside a running job: the frames of `exec` and `shell`, and stacks."""
