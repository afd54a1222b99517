"""What only node 0 does: the run record, the job's output and its owner's commands."""
