"""The decisions of the head, which is node 0."""
