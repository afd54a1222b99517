"""What the docs promise, checked against what the simulated world has seen."""
