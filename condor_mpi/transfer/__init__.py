"""What a node owes, and getting it home."""
