"""The decisions of the head, which is node 0: one file for each phase of a job."""
