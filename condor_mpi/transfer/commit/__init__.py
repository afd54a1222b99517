"""The work in the job's directory: staging output, merging it, and giving it its names."""
