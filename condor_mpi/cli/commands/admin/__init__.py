"""Commands that set up or check a pool or an account."""
