"""Arrays of jobs, and jobs that wait for others. HTCondor's DAGMan keeps them going.

Here a *study* is one array, or one job that waits. Its *plan* says how to work out its jobs. A
*round* is one run of DAGMan for it: the first at `submit`, and one more for each `retry`.
"""
