"""Arrays of jobs, and jobs that wait for others. HTCondor's DAGMan keeps them going."""
