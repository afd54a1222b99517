"""What the test hosts have installed, built once and cached."""
