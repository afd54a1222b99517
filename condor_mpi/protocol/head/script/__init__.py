"""What a --script program can ask for: launches of ranks, and copies of files between nodes."""
