"""Look inside a running job from the access point: `exec`, `shell` and `stacks`."""
