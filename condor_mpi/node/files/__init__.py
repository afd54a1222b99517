"""A node's files: listing, transfers, checkpoints and kept copies."""
