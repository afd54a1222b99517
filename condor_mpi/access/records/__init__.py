"""What jobs leave in their run records: files that wait, and how to place or remove them."""
