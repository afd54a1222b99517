"""Finding a node's output, moving files, and keeping copies."""
