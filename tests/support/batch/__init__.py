"""Grid Engine and PBS on the test hosts."""
