"""The decisions of the head, which runs on node 0 and decides for the whole job."""
