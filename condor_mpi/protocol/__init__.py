"""The decisions of the head (on node 0) and of the workers (one on each node).

They do no I/O themselves. They act through *ports*, objects that stand for the outside world.
"""
