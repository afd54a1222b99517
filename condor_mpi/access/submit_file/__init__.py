"""Read, write and import submit files."""
